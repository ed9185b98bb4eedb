"""The bytes of Kafka messages to Arrow and back. The only code that knows a message format. No I/O."""

from bridge.formats.avro import Headers, Messages, StreamCodec, avro_records
