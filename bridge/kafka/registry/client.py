"""Another Schema Registry, which then gives out the schema ids. Definitions stay in the bridge's own log."""

from collections.abc import Mapping
from typing import Any
from uuid import UUID

from bridge.errors import BridgeError, ConfigError, DifferentDefinition, MalformedDefinition, Unavailable
from bridge.kafka.registry.schema import MAX_REFERENCES, Schema
from bridge.streams import Type

_NO_SUBJECT, _NO_VERSION, _NO_SCHEMA = 40401, 40402, 40403


class ExternalRegistry:
    def __init__(self, settings: Mapping[str, Any]) -> None:
        """`settings` are those of confluent-kafka's client. Connects to nothing yet. Raises ConfigError."""
        try:
            from confluent_kafka import schema_registry
        except ImportError:
            raise ConfigError("registry: an external registry needs the `registry` extra of kbridge") from None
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
        """None if there is no such schema. An outage raises, so that it never makes dead letters."""
        if reference not in self._known:
            try:
                by_id = isinstance(reference, int)
                found = self._client.get_schema(reference) if by_id else self._client.get_schema_by_guid(str(reference))  # type: ignore[arg-type]
                self._known[reference] = self._parsed(found)
            except MalformedDefinition as error:
                self._known[reference] = Schema('"null"', Type("null"), str(error))
            except Exception as error:
                if getattr(error, "error_code", None) == _NO_SCHEMA or (
                    isinstance(reference, int) and reference >= 2**31
                ):
                    return None
                raise _explained(error, f"give schema {reference}") from None
        return self._known[reference]

    def _parsed(self, found: Any) -> Schema:
        if found.schema_type not in (None, "AVRO"):
            raise MalformedDefinition(f"it is {found.schema_type}, not Avro")
        referred: dict[tuple[str, int], str] = {}
        pending = list(found.references or ())
        while pending:
            one = pending.pop()
            if (one.subject, one.version) not in referred:
                if len(referred) == MAX_REFERENCES:
                    raise MalformedDefinition(f"it refers to more than {MAX_REFERENCES} schemas")
                inner = self._version(one.subject, one.version)
                referred[one.subject, one.version] = inner.schema_str
                pending += inner.references or ()
        return Schema.parse(found.schema_str or "", list(referred.values()))

    def _version(self, subject: str, version: int) -> Any:
        try:
            return self._client.get_version(subject, version, deleted=True).schema
        except self._library.SchemaRegistryError as error:
            if error.error_code in (_NO_SUBJECT, _NO_VERSION):
                raise MalformedDefinition(f"it refers to version {version} of {subject}, which is gone") from None
            raise


def _explained(error: Exception, doing: str) -> BridgeError:
    """The text of a transport error is left out: it may hold the address, and that a password."""
    status = getattr(error, "http_status_code", None)
    cause = type(error).__name__ if status is None else f"{status} {getattr(error, 'error_message', '')}"
    return (DifferentDefinition if status in (409, 422) else Unavailable)(
        f"the schema registry could not {doing}: {cause}"
    )
