"""Private. The running bridge: configuration, plugins, supervision, and the paths into and out of Kafka."""
