"""Private. Arrow batches to Avro messages and back, a column at a time. No I/O."""

from bridge.formats.avro.codec import avro_records

__all__ = ["avro_records"]
