"""Posting events to a URL."""
