"""Copying from and to other Kafka topics."""
