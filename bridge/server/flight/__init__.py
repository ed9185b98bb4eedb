"""Arrow Flight, and the Barrage protocol of Deephaven's clients."""
