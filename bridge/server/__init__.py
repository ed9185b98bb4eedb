"""A bridge's ports: HTTP, WebSocket, server-sent events, Arrow Flight and the console."""

from bridge.server.access import server_context
from bridge.server.app import listen
from bridge.server.servers import Servers, advertised_url, is_loopback
