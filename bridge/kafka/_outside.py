"""Another Schema Registry, which then gives out the schema ids. Definitions stay in the bridge's own log."""

from collections.abc import Mapping
from typing import Any
from uuid import UUID

from bridge.errors import BridgeError, ConfigError, DifferentDefinition, MalformedDefinition, Unavailable
from bridge.kafka._catalog import Schema


class OutsideRegistry:
    def __init__(self, settings: Mapping[str, Any]) -> None:
        """`settings` are those of confluent-kafka's client. Connects to nothing yet. Raises ConfigError."""
        try:
            from confluent_kafka import schema_registry
        except ImportError:
            raise ConfigError("registry: an outside registry needs the `registry` extra of kbridge") from None
        try:
            self._client = schema_registry.SchemaRegistryClient({"timeout": 10, "max.retries": 1, **settings})
        except (ValueError, TypeError) as error:
            raise ConfigError(f"registry: {str(error).partition('://')[0]}") from None
        self._library = schema_registry
        self._known: dict[int | UUID, Schema] = {}

    def register(self, subject: str, schema: Schema) -> int:
        try:
            return int(self._client.register_schema(subject, self._library.Schema(schema.text)))
        except Exception as error:
            raise _explained(error, f"register {subject}") from None

    def schema(self, reference: int | UUID) -> Schema | None:
        """None if there is no such Avro schema. An outage raises, so that it never makes dead letters."""
        if reference not in self._known:
            try:
                by_id = isinstance(reference, int)
                found = self._client.get_schema(reference) if by_id else self._client.get_schema_by_guid(str(reference))  # type: ignore[arg-type]
                if found.schema_type not in (None, "AVRO"):
                    return None
                self._known[reference] = Schema.parse(found.schema_str or "")
            except MalformedDefinition:
                return None
            except Exception as error:
                if getattr(error, "error_code", None) == 40403 or (isinstance(reference, int) and reference >= 2**31):
                    return None
                raise _explained(error, f"give schema {reference}") from None
        return self._known[reference]


def _explained(error: Exception, doing: str) -> BridgeError:
    """The text of a transport error is left out: it may hold the address, and that a password."""
    status = getattr(error, "http_status_code", None)
    cause = type(error).__name__ if status is None else f"{status} {getattr(error, 'error_message', '')}"
    return (DifferentDefinition if status in (409, 422) else Unavailable)(
        f"the schema registry could not {doing}: {cause}"
    )
