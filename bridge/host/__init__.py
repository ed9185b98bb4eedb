"""The running bridge: one supervisor, and the paths into and out of Kafka."""
