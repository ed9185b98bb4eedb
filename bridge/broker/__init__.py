"""The embedded Apache Kafka: one KRaft node on loopback."""
