"""Files whose values carry their types: Parquet, Arrow, Avro and xlsx."""
