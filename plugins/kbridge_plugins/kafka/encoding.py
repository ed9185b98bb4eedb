"""Events as the keys, values and headers of messages, laid out as in the bridge's own topics."""

import json
from dataclasses import replace
from typing import Any
from urllib.parse import quote

import httpx2
import numpy as np

from bridge.codec import avro_records
from bridge.plugin import Delivery, Retry
from bridge.streams import StreamDefinition, avro_schema, json_values
from kbridge_plugins.shared import flag_texts, to_json

Headers = list[tuple[str, str | bytes | None]]


class Registry:
    """A schema registry with Confluent's API."""

    def __init__(self, url: str) -> None:
        address = httpx2.URL(url)
        self._auth = (address.username, address.password) if address.userinfo else None
        self._url = str(address.copy_with(userinfo=b"", query=None)).rstrip("/")
        self._server = address.netloc.decode()  # the whole URL is a secret, which errors would not show

    def check(self) -> None:
        self._ask("GET", "subjects", None)

    def frame(self, subject: str, schema: dict[str, Any]) -> bytes:
        """Registers the schema, and returns what its messages start with."""
        answer = self._ask("POST", f"subjects/{quote(subject, safe='')}/versions", {"schema": json.dumps(schema)})
        return b"\0" + int(answer["id"]).to_bytes(4)

    def _ask(self, method: str, path: str, body: Any) -> Any:
        headers = {"Content-Type": "application/vnd.schemaregistry.v1+json"}
        try:
            response = httpx2.request(method, f"{self._url}/{path}", json=body, headers=headers, auth=self._auth)
            if response.is_success:
                return response.json()
        except (httpx2.HTTPError, ValueError) as error:
            raise Retry(f"cannot reach a schema registry at {self._server}: {type(error).__name__}") from None
        cure = "the schema is not compatible with the subject's" if response.status_code == 409 else "check `registry`"
        raise Retry(f"the schema registry at {self._server} answered {response.status_code} for {path}; {cure}")


class Encoder:
    """Avro if there is a registry, and else JSON. A key of one text field is plain UTF-8 in both."""

    def __init__(self, stream: StreamDefinition, topic: str, registry: Registry | None) -> None:
        self._stream, self._key = stream, [stream.field(name) for name in stream.key]
        self._has_text_key = len(self._key) == 1 and self._key[0].type.kind in ("string", "uuid", "enum")
        self._frame = self._key_frame = None
        if registry is not None:
            self._frame = registry.frame(f"{topic}-value", avro_schema(stream))
        if registry is not None and self._key and not self._has_text_key:
            bare = tuple(replace(one, default=None, aliases=(), description=None) for one in self._key)
            self._key_stream = replace(stream, fields=bare, time=None, contract="stream", same_time="keep")
            schema = avro_schema(replace(self._key_stream, description=None))
            self._key_frame = registry.frame(f"{topic}-key", schema | {"name": f"{schema['name']}_key"})

    def keys(self, batch: Delivery) -> list[bytes] | list[None]:
        rows = batch.events.rows
        if not self._key:
            return [None] * len(batch)
        if self._key_frame is not None:
            records = avro_records(self._key_stream, rows.select(self._stream.key))
            return [self._key_frame + record for record in records.to_pylist()]
        parts = [json_values(rows.column(one.name), one.type) for one in self._key]
        if self._has_text_key:
            return [text.encode() for text in parts[0]]
        return list(map(to_json, parts[0] if len(parts) == 1 else zip(*parts, strict=True)))

    def values(self, batch: Delivery) -> list[bytes | None]:
        """A delete has none."""
        if self._frame is None:
            return [None if "_delete" in row else to_json(row) for row in batch.json_rows]
        records = iter(avro_records(self._stream, batch.events.rows.filter(~batch.deletes)).to_pylist())
        return [None if is_delete else self._frame + next(records) for is_delete in batch.deletes.tolist()]

    def headers(self, batch: Delivery) -> list[Headers]:
        headers: list[Headers] = [[("kbridge.id", id_)] for id_ in batch.ids]
        if batch.events.flags is None:
            return headers
        for some, flags in zip(headers, flag_texts(batch), strict=True):
            some += [("kbridge.flags", flags)] if flags else []
        if (name := self._stream.time) is not None:
            times = json_values(batch.events.rows.column(name).filter(batch.deletes), self._stream.field(name).type)
            for at, time in zip(np.flatnonzero(batch.deletes).tolist(), times, strict=True):
                headers[at] += [] if time is None else [("kbridge.time", str(time))]
        return headers
