"""Private. Arrow batches to Avro messages and back, a column at a time. No I/O."""
