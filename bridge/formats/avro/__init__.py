"""Avro in Confluent framing, encoded and decoded a column at a time."""
