"""Arrow Flight, and the Barrage protocol of Deephaven's clients."""

from bridge.server.flight.server import FlightServer
