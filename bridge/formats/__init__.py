"""The bytes of Kafka messages to Arrow and back. The only code that knows a message format. No I/O.

Caches, emitters, replays and the `kafka` publisher all read through `MessageFormat.decode`. `StreamCodec` implements
it for a stream's own Avro, and `ExternalFormat` for whatever another program wrote.

To add a format, write one module here and one line that chooses it. If it gives plain values, as `json.py` does, the
line goes in `PayloadReader.read`, and keys, tombstones and Debezium then work with it. If it builds Arrow itself, it
implements `MessageFormat`, and the line goes where `Decoder`, in `host/stream_reader.py`, takes its format.
"""

from bridge.formats.avro import StreamCodec, avro_records, decode_blocks
from bridge.formats.external import ExternalFormat, sample_rows
from bridge.formats.json import encode_json
from bridge.formats.messages import Decoded, Headers, MessageFormat, Messages
from bridge.formats.payloads import PayloadReader
