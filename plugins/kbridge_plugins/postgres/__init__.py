"""Keeping a PostgreSQL table in step with a stream."""

from kbridge_plugins.postgres.emitter import PostgresEmitter
