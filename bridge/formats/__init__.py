"""The bytes of Kafka messages to Arrow and back. The only code that knows a message format. No I/O."""
