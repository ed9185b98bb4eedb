"""Avro schemas from a registry with Confluent's API."""

import json
from dataclasses import dataclass
from functools import lru_cache
from typing import Any
from urllib.parse import quote

import fastavro
import httpx2

from bridge.plugin import Retry, Stop
from kbridge_plugins.kafka.connect_types import Typing

_NO_SUCH_SCHEMA = 40403
_MAX_REFERENCES = 100


@dataclass(frozen=True)
class WriterSchema:
    parsed: Any
    typing: Typing


class SchemaRegistry:
    """A registry that cannot be asked raises Retry, so that an outage makes no dead letters."""

    def __init__(self, url: str) -> None:
        try:
            address = httpx2.URL(url)
        except httpx2.InvalidURL:
            raise Stop("`registry` is not a URL") from None
        # The library logs URLs, so the password is kept out of them.
        auth = (address.username, address.password) if address.userinfo else None
        self._http = httpx2.Client(base_url=address.copy_with(userinfo=b""), auth=auth, timeout=10)
        self._server = address.netloc.decode()  # the whole URL is a secret, which errors would not show
        self._find = lru_cache(1000)(self._fetch)

    def close(self) -> None:
        self._http.close()

    def schema(self, reference: str) -> WriterSchema:
        """`reference` is `ids/N` or `guids/G`. Raises ValueError if there is no such Avro schema."""
        if isinstance(found := self._find(reference), str):
            raise ValueError(found)
        return found

    def _fetch(self, reference: str) -> WriterSchema | str:
        if (found := self._get(f"schemas/{reference}")) is None:
            return f"the registry has no schema {reference.partition('/')[2]}"
        if found.get("schemaType", "AVRO") != "AVRO":
            return f"its schema is {found['schemaType']}, not Avro"
        referred: dict[str, Any] = {}
        self._add_references(found, referred, 0)
        schema, named = json.loads(found["schema"]), dict[str, Any]()
        for one in referred.values():
            fastavro.parse_schema(one, named)
        return WriterSchema(fastavro.parse_schema(schema, named), Typing(schema, referred))

    def _add_references(self, found: Any, referred: dict[str, Any], depth: int) -> None:
        """Each comes after those that it refers to."""
        for one in found.get("references") or ():
            if one["name"] not in referred:
                inner = self._get(f"subjects/{quote(one['subject'], safe='')}/versions/{one['version']}")
                if inner is None or depth > _MAX_REFERENCES:
                    raise ValueError(f"the schema's reference to {one['name']} cannot be followed")
                self._add_references(inner, referred, depth + 1)
                referred[one["name"]] = json.loads(inner["schema"])

    def _get(self, path: str) -> Any:
        try:
            response = self._http.get(path)
        except httpx2.HTTPError as error:
            raise Retry(f"cannot reach the schema registry at {self._server}: {type(error).__name__}") from None
        try:
            answer = response.json()
            if response.is_success and "schema" in answer:
                return answer
            if answer["error_code"] == _NO_SUCH_SCHEMA:
                return None
        except (ValueError, KeyError, TypeError):
            pass
        raise Retry(
            f"the schema registry at {self._server} answered {response.status_code} for {path}; check `registry`"
        )
