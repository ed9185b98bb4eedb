"""Avro for plugins that write it themselves. The code is in `bridge.formats`."""

from bridge.formats import avro_records

__all__ = ["avro_records"]
