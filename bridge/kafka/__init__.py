"""All that talks to Kafka: the cluster, one writer, one reader, and consumer groups."""
