"""The way into Kafka: checked rows are encoded, written and acknowledged."""
