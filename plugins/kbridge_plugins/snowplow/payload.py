"""Events as the body that a Snowplow tracker posts."""

import re
import time
import uuid
from datetime import UTC, datetime, timedelta
from typing import Any

from bridge import __version__
from bridge.plugin import Delivery
from kbridge_plugins.shared import to_json
from kbridge_plugins.snowplow.events import _EVENTS, _PLAIN, _SIZES, FIELDS

IGLU_URI = r"^iglu:[A-Za-z0-9_.-]+/[A-Za-z0-9_-]+/[A-Za-z0-9_-]+/[0-9]+-[0-9]+-[0-9]+$"
_SNOWPLOW = "iglu:com.snowplowanalytics.snowplow/{}/jsonschema/{}"
_EVENT_IDS = uuid.UUID("0b5f7e0c-5d0a-4c53-9a0e-6b6272696467")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_PARAMETERS = {column: (name, type_) for name, column, type_ in _PLAIN}
_CODES = {event: code for code, event in _EVENTS.items()}


def snowplow_payload(batch: Delivery, schema: str | None) -> dict[str, Any]:
    """Rows of the `snowplow` publisher become the events that they were, and any others self-describing events."""
    if schema is None and FIELDS.keys() <= {member.name for member in batch.stream.fields}:
        items = list(map(_tracked, batch.json_rows))
    else:
        items = _described(batch, schema)
    return {"schema": _SNOWPLOW.format("payload_data", "1-0-4"), "data": items}


def _described(batch: Delivery, schema: str | None) -> list[dict[str, str]]:
    stream, wrapper = batch.stream, _SNOWPLOW.format("unstruct_event", "1-0-0")
    name = re.sub(r"[^A-Za-z0-9_-]", "_", stream.name)
    schema = schema or f"iglu:kbridge/{name}/jsonschema/{stream.version.replace('.', '-')}"
    is_timed = stream.time is not None and stream.field(stream.time).type.kind.startswith("timestamp")
    now = time.time_ns() // 1_000_000
    common = {"e": "ue", "p": "srv", "tv": f"kbridge-{__version__}", "dtm": str(now), "stm": str(now)}
    items = []
    for id_, row in zip(batch.ids, batch.json_rows, strict=True):
        item = common | {"eid": str(uuid.uuid5(_EVENT_IDS, id_))}
        item["ue_pr"] = to_json({"schema": wrapper, "data": {"schema": schema, "data": row}}).decode()
        if is_timed and (moment := row.get(stream.time or "")) and (since := _milliseconds(moment)) >= 0:
            item["ttm"] = str(since)
        items.append(item)
    return items


def _tracked(row: dict[str, Any]) -> dict[str, str]:
    """The derived time goes as the true time, which a later delivery cannot shift."""
    row = row | {"true_tstamp": row["true_tstamp"] or row["derived_tstamp"]}
    item = row["other_parameters"] | {"e": _CODES.get(row["event"], row["event"]), "eid": row["event_id"]}
    for column, (name, type_) in _PARAMETERS.items():
        if (value := row[column]) is not None:
            item[name] = str(
                _milliseconds(value) if type_ == "timestamp?" else +value if type_ == "boolean?" else value
            )
    for name, (width, height) in _SIZES.items():
        if row[width] is not None and row[height] is not None:
            item[name] = f"{row[width]}x{row[height]}"
    wrapped = {"ue_pr": row["unstruct_event"], "co": row["contexts"]}
    return dict(item | {name: text for name, text in wrapped.items() if text is not None})


def _milliseconds(moment: str) -> int:
    return (datetime.fromisoformat(moment) - _EPOCH) // timedelta(milliseconds=1)
