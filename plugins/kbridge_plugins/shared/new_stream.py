"""The settings of publishers that define their stream from the data."""

from typing import Annotated

from pydantic import BeforeValidator

from bridge.plugin import PluginConfig


class NewStreamConfig(PluginConfig):
    key: Annotated[
        list[str],
        BeforeValidator(lambda key: [key] if isinstance(key, str) else key, json_schema_input_type=str | list[str]),
    ] = []
    """The key, if the stream is new and so defined from the data."""
    time: str | None = None
    """The time field, likewise."""
