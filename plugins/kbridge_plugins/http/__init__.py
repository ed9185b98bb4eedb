"""Posting events to a URL."""

from kbridge_plugins.http.emitter import HttpEmitter
