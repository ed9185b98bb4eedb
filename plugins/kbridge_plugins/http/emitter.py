import base64
import gzip
import logging
import re
import ssl
import time
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from datetime import timedelta
from email.utils import mktime_tz, parsedate_tz
from typing import Annotated, Any, Literal, Self

import httpx2
from pydantic import Field, SecretStr, field_validator, model_validator

from bridge import __version__
from bridge.plugin import ConfigPath, Delivery, Duration, Emitter, PluginConfig, Reject, Retry
from kbridge_plugins.shared import to_json
from kbridge_plugins.snowplow import IGLU_URI, snowplow_payload

_SNOWPLOW_PATH = "/com.snowplowanalytics.snowplow/tp2"
_MAX_ANSWER, _MAX_QUOTED, _MAX_RETRY_AFTER = 1 << 16, 200, 3600
_HEADER_NAME, _HEADER_VALUE = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII), re.compile(r"[ -~\t]*")
_HINTS = {401: "check `headers` or the credentials in `url`", 403: "check the credentials' rights", 404: "check `url`"}
_SHORTEST_SECRET = 4


class HttpEmitter(Emitter):
    """Posts each batch as JSON to a URL, at least once."""

    class Config(PluginConfig):
        url: SecretStr
        """Where to post. `user:password@` becomes basic authentication. Errors name only its host and port."""
        headers: dict[str, SecretStr] = {}
        """Sent with every request."""
        format: Literal["events", "snowplow"] = "events"
        """`events` is an array of `{id, op, row}`. `snowplow` is what a Snowplow tracker posts."""
        snowplow_schema: Annotated[str, Field(pattern=IGLU_URI)] | None = None
        """The Iglu URI that describes the rows. By default `iglu:kbridge/STREAM/jsonschema/1-0-0`, by version."""
        gzip: bool = False
        """Compress each body."""
        timeout: Annotated[Duration, Field(gt=timedelta(0), le=timedelta(hours=1))] = timedelta(seconds=30)
        """The longest wait to connect, to send, or for the answer."""
        reject: list[Annotated[int, Field(ge=400, le=599)]] = [400, 413, 422]
        """The statuses that blame rows. Any other but 2xx is an outage."""
        ca_file: ConfigPath | None = None
        """Certificates to trust in place of the system's."""

        @field_validator("url")
        @classmethod
        def _is_url(cls, url: SecretStr) -> SecretStr:
            with suppress(httpx2.InvalidURL, ValueError):
                address = httpx2.URL(url.get_secret_value())
                if address.scheme in ("http", "https") and address.host and (address.port or 0) < 65_536:
                    return url
            raise ValueError("expected an http:// or https:// URL, with any of / ? # in a password escaped")

        @field_validator("headers")
        @classmethod
        def _are_headers(cls, headers: dict[str, SecretStr]) -> dict[str, SecretStr]:
            for name, value in headers.items():
                if not _HEADER_NAME.fullmatch(name):
                    raise ValueError("a header's name is one word, such as X-Api-Key")
                if not _HEADER_VALUE.fullmatch(value.get_secret_value().strip()):
                    raise ValueError(f"the value of {name} is not one line of ASCII")
                if name.lower() in ("content-length", "content-encoding", "transfer-encoding"):
                    raise ValueError(f"{name} is set by the emitter")
            return headers

        @model_validator(mode="after")
        def _schema_has_its_format(self) -> Self:
            if self.snowplow_schema and self.format != "snowplow":
                raise ValueError("`snowplow_schema` needs `format: snowplow`")
            return self

    config: Config
    default_batch = {"rows": 500, "bytes": "1MB"}
    _opened: ExitStack | None = None

    def open(self) -> None:
        config, given = self.config, httpx2.URL(self.config.url.get_secret_value())
        self._url, self._server = given.copy_with(userinfo=b""), given.netloc.decode()
        if config.format == "snowplow" and given.path == "/":
            self._url = self._url.copy_with(path=_SNOWPLOW_PATH)
        own = {name: value.get_secret_value().strip() for name, value in config.headers.items()}
        if given.userinfo:
            own["Authorization"] = f"Basic {base64.b64encode(f'{given.username}:{given.password}'.encode()).decode()}"
        parts = re.split(r"[/?&=]", given.raw_path.decode())
        words = [word for value in own.values() for word in value.split()]
        self._secrets = [given.username, given.password, *given.params.values(), *parts, *words]
        headers = httpx2.Headers({"Content-Type": "application/json", "User-Agent": f"kbridge/{__version__}"})
        headers.update(own | {"Accept-Encoding": "identity"} | ({"Content-Encoding": "gzip"} if config.gzip else {}))
        try:
            trust = ssl.create_default_context(cafile=config.ca_file) if config.ca_file else True
        except OSError as error:
            raise Retry(f"cannot read `ca_file` {config.ca_file}: {error}") from None
        self._opened = ExitStack()
        self._http = httpx2.Client(headers=headers, timeout=config.timeout.total_seconds(), verify=trust)
        self._opened.enter_context(self._http)
        # The library logs each URL, and a webhook's path is its secret.
        library = logging.getLogger("httpx2")
        library.addFilter(self._is_about_another_url)
        self._opened.callback(library.removeFilter, self._is_about_another_url)

    def check(self) -> None:
        """Any answer will do: a server may refuse everything but a POST."""
        self.open()
        try:
            self._request("OPTIONS", None)
        finally:
            self.close()

    def emit(self, batch: Delivery) -> None:
        is_snowplow = self.config.format == "snowplow"
        body = to_json(snowplow_payload(batch, self.config.snowplow_schema) if is_snowplow else _events(batch))
        response, answer = self._request("POST", gzip.compress(body, 3) if self.config.gzip else body)
        if response.is_success:
            return
        status = response.status_code
        summary = f"{self._server} answered {status} {httpx2.codes.get_reason_phrase(status)}".rstrip()
        if status in self.config.reject:
            quoted = " ".join(_without_secrets(answer.decode(errors="replace"), self._secrets).split())[:_MAX_QUOTED]
            raise Reject(f"{summary}: {quoted}" if quoted else summary)
        hint = (
            "redirects are not followed, so set `url` to the new address" if 300 <= status < 400 else _HINTS.get(status)
        )
        raise Retry(f"{summary}; {hint}" if hint else summary, after=_seconds(response.headers.get("Retry-After", "")))

    def close(self) -> None:
        if self._opened is not None:
            self._opened.close()

    def _request(self, method: str, body: bytes | None) -> tuple[httpx2.Response, bytes]:
        """The response and the start of its body."""
        seconds, answer = self.config.timeout.total_seconds(), b""
        try:
            with self._http.stream(method, self._url, content=body) as response, suppress(httpx2.HTTPError):
                deadline = time.monotonic() + seconds
                for part in response.iter_raw():
                    if len(answer := answer + part) > _MAX_ANSWER or time.monotonic() > deadline:
                        break
        except httpx2.TimeoutException:
            raise Retry(f"{self._server} did not answer within {seconds:g} s") from None
        except httpx2.HTTPError as error:
            cause = _without_secrets(str(error), self._secrets) or type(error).__name__
            raise Retry(f"cannot reach {self._server}: {cause}") from None
        return response, answer

    def _is_about_another_url(self, record: logging.LogRecord) -> bool:
        return str(self._url) not in map(str, record.args or ())


def _events(batch: Delivery) -> list[dict[str, Any]]:
    return [
        {"id": id_, "op": "delete", "row": {name: value for name, value in row.items() if name != "_delete"}}
        if "_delete" in row
        else {"id": id_, "op": "upsert", "row": row}
        for id_, row in zip(batch.ids, batch.json_rows, strict=True)
    ]


def _seconds(retry_after: str) -> float | None:
    """Of a number or a date. None leaves the wait to the host, as does a time that has come."""
    with suppress(ValueError, OverflowError):
        date = parsedate_tz(retry_after)
        seconds = mktime_tz(date) - time.time() if date else int(retry_after)
        return min(seconds, _MAX_RETRY_AFTER) if seconds > 0 else None
    return None


def _without_secrets(text: str, secrets: Iterable[str]) -> str:
    """For another system's answer, which may quote a piece of a URL or header that the host would not redact."""
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, "***")
    return text
