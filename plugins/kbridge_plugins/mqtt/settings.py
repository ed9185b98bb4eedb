"""How the publisher and the emitter reach their broker."""

from typing import Annotated, Self

from pydantic import Field, SecretStr, model_validator

from bridge.plugin import ConfigPath, PluginConfig
from kbridge_plugins.shared import require_driver


class MqttSettings(PluginConfig):
    host: Annotated[str, Field(min_length=1)]
    """The broker's name or address."""
    port: Annotated[int, Field(ge=1, le=65_535)] | None = None
    """By default 1883, or 8883 with `tls`."""
    username: str | None = None
    """To log in with."""
    password: SecretStr | None = None
    """Goes with `username`."""
    tls: bool = False
    """Whether to connect with TLS."""
    ca_file: ConfigPath | None = None
    """Certificates to trust in place of the system's. Turns `tls` on."""

    @model_validator(mode="after")
    def _has_driver(self) -> Self:
        require_driver("paho", "paho-mqtt", "mqtt")
        return self
