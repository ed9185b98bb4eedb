"""Private. All use of confluent-kafka: topics, writing, reading, and the bridge's own records."""
