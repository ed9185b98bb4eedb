"""Private. A real Kafka for tests."""
