"""Running emitter plugins: batches out of Kafka, and offsets committed only past what was delivered."""
