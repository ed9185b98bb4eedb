"""Private. HTTP, WebSocket and server-sent events."""
