"""Keeping a PostgreSQL table in step with a stream."""
