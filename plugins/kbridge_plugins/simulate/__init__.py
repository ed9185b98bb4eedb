"""Made-up events, for demos and tests."""
