"""A bridge's ports: HTTP, WebSocket, server-sent events, Arrow Flight and the console."""
