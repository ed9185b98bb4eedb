"""Avro in Confluent framing, encoded and decoded a column at a time."""

from bridge.formats.avro.codec import Headers, Messages, StreamCodec, avro_records
