"""The web console: static files, and the routes that serve them."""

from bridge.server.console.routes import router
