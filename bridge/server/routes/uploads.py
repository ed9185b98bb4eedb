"""Publishing a whole file, as `kbridge publish` does."""

import os
import tempfile
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from typing import Annotated, Any, Literal

import pyarrow as pa
from anyio import fail_after, from_thread, to_thread
from fastapi import APIRouter, Query, Request, Response
from pydantic import Field
from starlette.requests import ClientDisconnect

from bridge import files
from bridge.errors import BadRequest, Refusal, TooLarge, Unavailable, UnknownStream
from bridge.files import Chunk, Content, DataFile, FileOptions, Replacements
from bridge.host import Bridge, CheckedBatch, dead_letter_of
from bridge.kafka import StreamVersion
from bridge.server.callers import Caller
from bridge.server.http import MAX_LISTED_REFUSALS, Slots, TheBridge, TheCaller, json_response
from bridge.server.routes.bodies import charset_of
from bridge.server.routes.streams import described
from bridge.server.shapes import PROBLEMS, Defined, Rejected, Shape, body_of
from bridge.streams import json_rows

router = APIRouter(prefix="/v1/streams/{stream}", tags=["events"], responses=PROBLEMS)
MAX_FILE_BYTES = 1 << 30
_MAX_UNPACKED_BYTES = 4 << 30
_AT_ONCE = 4
_SILENCE_SECONDS = 60
_SAMPLE_ROWS = 8


class Upload(FileOptions):
    filename: Annotated[str, Field(max_length=255)] = "upload"
    """For the origin of dead letters, and as a hint of the format."""
    key: list[str] = []
    """A field of a new stream's key. May be repeated."""
    time: str | None = None
    """With a key, makes a new stream a history."""
    again: bool = False
    """Publish the file even if it was published before."""
    dry_run: bool = False
    """Answer what would happen, and change nothing."""
    int64: Literal["number", "string"] = "number"
    """`string` keeps the digits of a long in `sample` exact in JavaScript."""


class Uploaded(Shape):
    stream: Defined
    is_new: bool
    """Whether the stream is defined from this file."""
    accepted: int
    duplicates: int
    """Rows that an earlier load of the same file has stored."""
    rejected: list[Rejected]
    """The first 1,000 rows that become dead letters."""
    rejected_count: int
    notes: list[str]
    """What was worked out about the file."""
    sample: list[dict[str, Any]]
    """The first good rows."""


@router.post("/files", response_model=Uploaded, openapi_extra=body_of("application/octet-stream"))
async def publish_file(
    request: Request, bridge: TheBridge, caller: TheCaller, stream: str, upload: Annotated[Upload, Query()]
) -> Response:
    """The body is a file of any format that `kbridge publish` reads. A new stream is defined from it.

    Each row lands exactly once: an interrupted load resumes, and the same file again adds nothing. Bad rows become
    dead letters.
    """
    if not hasattr(request.app.state, "uploads"):
        request.app.state.uploads = Slots(_AT_ONCE, f"{_AT_ONCE} files are being read already; send this one again")

    def check_wanted() -> None:
        if request.app.state.is_closing():
            raise Unavailable("the bridge is stopping; send the file again, and the load resumes")
        if upload.dry_run and from_thread.run(request.is_disconnected):
            raise Unavailable("nobody waits for the answer")

    with request.app.state.uploads:
        existing = await to_thread.run_sync(_existing, bridge, stream, upload)
        content = await _spooled(request, upload.filename)
        load = _FileLoad(bridge, caller, upload, check_wanted, charset_of(request.headers.get("content-type", "")))
        return json_response(await to_thread.run_sync(load.run, content, stream, existing))


def _existing(bridge: Bridge, name: str, upload: Upload) -> StreamVersion | None:
    try:
        stream = bridge.writable(name)
    except UnknownStream:
        if ":" in name:
            raise
        return None
    files.check_roles(stream.definition, upload.key, upload.time)
    return stream


async def _spooled(request: Request, filename: str) -> Content:
    """The body in a file without a name, so that a crash leaves nothing behind."""
    too_large = TooLarge(f"the file is larger than {MAX_FILE_BYTES >> 20:,} MiB; use `kbridge publish`")
    if int(request.headers.get("content-length", 0)) > MAX_FILE_BYTES:
        raise too_large
    if request.headers.get("content-type", "").lower().startswith("multipart/"):
        raise BadRequest("send the file itself as the body, not a form: with curl, --data-binary @FILE")
    try:
        with tempfile.TemporaryFile() as spool:
            parts = request.stream()
            while True:
                with fail_after(_SILENCE_SECONDS):
                    part = await anext(parts, None)
                if part is None:
                    spool.flush()
                    return Content(os.dup(spool.fileno()), files.suffix_of(filename), _MAX_UNPACKED_BYTES)
                if spool.tell() + len(part) > MAX_FILE_BYTES:
                    raise too_large
                await to_thread.run_sync(spool.write, part)
    except (TimeoutError, ClientDisconnect):
        raise BadRequest("the file stopped arriving, and none of it was published; send it again") from None
    except OSError as error:
        raise Unavailable(f"cannot keep the file: {error.strerror}; give the bridge a TMPDIR with room") from None


@dataclass
class _FileLoad:
    """A file's record numbers are the sequence of a publisher named after its content."""

    bridge: Bridge
    caller: Caller
    upload: Upload
    check_wanted: Callable[[], None]
    charset: str | None
    accepted: int = 0
    duplicates: int = 0
    rejected_count: int = 0
    rejected: list[Refusal] = field(default_factory=list)

    def run(self, content: Content, name: str, stream: StreamVersion | None) -> dict[str, Any]:
        upload, is_new = self.upload, stream is None
        data = DataFile(files.unpacked(content), upload, self.charset)
        definition = data.infer(name, upload.key, upload.time) if stream is None else stream.definition
        if stream is None:
            self.caller.require_to_define(self.bridge.services.registry.sync(), definition)
        if stream is None and not upload.dry_run:
            stream, is_new = self.bridge.define(definition)
            definition = stream.definition
        publisher, last = files.publisher_name(content, upload, upload.again), None
        if stream is not None and upload.dry_run:
            last = self.bridge.services.ingest.last_sequence(stream, publisher)
        replacements = Replacements(definition)
        sample: list[dict[str, Any]] = []
        for chunk in data.chunks(definition):
            self.check_wanted()
            replacements.add(chunk.events)
            first = chunk.events.rows.slice(0, _SAMPLE_ROWS - len(sample))
            sample += json_rows(definition.fields, first, longs_as_text=upload.int64 == "string")
            if stream is None or upload.dry_run:
                stored = 0 if last is None else int(chunk.records.searchsorted(last, "right"))
                self._count(len(chunk.events) - stored, stored, [bad.refusal for bad in chunk.bad])
            else:
                self._send(stream, chunk, publisher)
        return {
            "stream": described(definition),
            "is_new": is_new,
            "accepted": self.accepted,
            "duplicates": self.duplicates,
            "rejected": [asdict(refusal) for refusal in self.rejected],
            "rejected_count": self.rejected_count,
            "notes": [*data.notes, *filter(None, [replacements.note()])],
            "sample": sample,
        }

    def _send(self, stream: StreamVersion, chunk: Chunk, publisher: str) -> None:
        origin = f"file {self.upload.filename}"
        receipt = self.bridge.services.ingest.publish(
            stream,
            CheckedBatch(chunk.events, chunk.records, pa.array(chunk.records, pa.int64())),
            origin=origin,
            keep_bad=True,
            publisher=publisher,
            refused_rows=[(bad.refusal.row, dead_letter_of(stream, origin, bad)) for bad in chunk.bad],
        )
        oversized = [replace(one, line=chunk.line_of(one.row)) for one in receipt.rejected]
        rejected = sorted([*oversized, *(bad.refusal for bad in chunk.bad)], key=lambda one: one.row)
        self._count(receipt.accepted, receipt.duplicates, rejected)

    def _count(self, accepted: int, duplicates: int, rejected: list[Refusal]) -> None:
        self.accepted += accepted
        self.duplicates += duplicates
        self.rejected_count += len(rejected)
        self.rejected += rejected[: MAX_LISTED_REFUSALS - len(self.rejected)]
