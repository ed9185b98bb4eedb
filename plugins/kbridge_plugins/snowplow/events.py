"""The parameters of Snowplow's tracker protocol as a row with its usual column names."""

import base64
import re
import uuid
from collections.abc import Callable, Mapping
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

from kbridge_plugins.shared import from_json

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_IGLU = re.compile(r"iglu:([\w.-]+)/([\w-]+)/([\w-]+)/(\d+-\d+-\d+)")
_EVENTS = {
    "pv": "page_view",
    "pp": "page_ping",
    "se": "struct",
    "ue": "unstruct",
    "tr": "transaction",
    "ti": "transaction_item",
}
# By type, each parameter's column. Where two parameters share a column, the later wins.
_COLUMNS = {
    "string": "p:platform tv:v_tracker",
    "string?": """
        aid:app_id tna:name_tracker uid:user_id duid:domain_userid nuid:network_userid tnuid:network_userid
        sid:domain_sessionid ip:user_ipaddress ua:useragent url:page_url page:page_title refr:page_referrer
        lang:br_lang tz:os_timezone cs:doc_charset cd:br_colordepth
        se_ca:se_category se_ac:se_action se_la:se_label se_pr:se_property
        tr_id:tr_orderid tr_af:tr_affiliation tr_ci:tr_city tr_st:tr_state tr_co:tr_country tr_cu:tr_currency
        ti_id:ti_orderid ti_sk:ti_sku ti_na:ti_name ti_nm:ti_name ti_ca:ti_category ti_cu:ti_currency""",
    "timestamp?": "dtm:dvce_created_tstamp stm:dvce_sent_tstamp ttm:true_tstamp",
    "double?": "se_va:se_value tr_tt:tr_total tr_tx:tr_tax tr_sh:tr_shipping ti_pr:ti_price",
    "int?": """
        vid:domain_sessionidx ti_qu:ti_quantity
        pp_mix:pp_xoffset_min pp_max:pp_xoffset_max pp_miy:pp_yoffset_min pp_may:pp_yoffset_max""",
    "boolean?": """
        cookie:br_cookies f_pdf:br_features_pdf f_fla:br_features_flash f_java:br_features_java
        f_dir:br_features_director f_qt:br_features_quicktime f_realp:br_features_realplayer
        f_wma:br_features_windowsmedia f_gears:br_features_gears f_ag:br_features_silverlight""",
}
_PLAIN = [(*pair.split(":"), type_) for type_, pairs in _COLUMNS.items() for pair in pairs.split()]
_SIZES = {
    "res": ("dvce_screenwidth", "dvce_screenheight"),
    "vp": ("br_viewwidth", "br_viewheight"),
    "ds": ("doc_width", "doc_height"),
}
_EVENT_SCHEMA = ("event_vendor", "event_name", "event_format", "event_version")

FIELDS = {
    "event_id": "uuid",
    "event": "string",
    "derived_tstamp": "timestamp",
    "collector_tstamp": "timestamp",
    **{column: type_ for _, column, type_ in _PLAIN},
    **{column: "int?" for columns in _SIZES.values() for column in columns},
    **dict.fromkeys((*_EVENT_SCHEMA, "unstruct_event", "contexts"), "string?"),
    "other_parameters": "map<string>",
}


def _instant(text: str) -> datetime | str:
    return _EPOCH + timedelta(milliseconds=int(text)) if re.fullmatch(r"[0-9]{1,14}", text) else text


def _number(text: str) -> Decimal | str:
    return Decimal(text) if re.fullmatch(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,4})?", text) else text


# What cannot be converted stays text, so that the stream refuses it and names the column.
_CONVERT: dict[str, Callable[[str], Any]] = {
    "timestamp?": _instant,
    "double?": _number,
    "boolean?": lambda text: {"1": True, "0": False}.get(text, text),
}


def row_of(parameters: Mapping[str, Any], known: Mapping[str, Any], received: datetime) -> dict[str, Any]:
    """`known` are columns that the request gives, unless parameters do. Raises ValueError."""
    for name, value in parameters.items():
        if not isinstance(value, str):
            raise ValueError(f"the parameter {name[:60]!r} is not text, as the protocol asks")
    rest = {name: value for name, value in parameters.items() if value}
    if (event := _EVENTS.get(rest.pop("e", ""))) is None:
        raise ValueError(f"the parameter 'e' must be one of {', '.join(_EVENTS)}")
    row = {"event_id": rest.pop("eid", None) or str(uuid.uuid4()), "event": event, **known}
    for name, column, type_ in _PLAIN:
        if name in rest:
            row[column] = _CONVERT.get(type_, str)(rest.pop(name))
    for name, columns in _SIZES.items():
        if size := re.fullmatch(r"([0-9]{1,9})x([0-9]{1,9})", rest.get(name, "")):
            row.update(zip(columns, map(int, size.groups()), strict=True))
            del rest[name]
    if contexts := _wrapped(rest, "co", "cx"):
        row["contexts"], entities = contexts
        if not isinstance(entities, list) or not all(map(_schema_of, entities)):
            raise ValueError("the contexts are not a list of objects with an iglu `schema` and `data`")
    if described := _wrapped(rest, "ue_pr", "ue_px"):
        if not (schema := _schema_of(described[1])):
            raise ValueError("the self-describing event is not an object with an iglu `schema` and `data`")
        row.update(zip(_EVENT_SCHEMA, schema, strict=True), unstruct_event=described[0])
    elif event == "unstruct":
        raise ValueError("a self-describing event needs the parameter 'ue_pr' or 'ue_px'")
    times = {"collector_tstamp": received, "derived_tstamp": _derived_time(row, received)}
    return row | times | {"other_parameters": rest}


def _wrapped(rest: dict[str, str], plain: str, encoded: str) -> tuple[str, Any] | None:
    """A wrapper's JSON text and its `data`. Takes its parameter out of `rest`."""
    if (name := next((one for one in (encoded, plain) if one in rest), None)) is None:
        return None
    text = rest.pop(name)
    try:
        if name == encoded:
            # Either alphabet, padded or not. A `+` that a tracker left unescaped in a query has become a space.
            standard = text.rstrip("=").translate(str.maketrans("-_ ", "+/+"))
            text = base64.b64decode(standard + "=" * (-len(standard) % 4), validate=True).decode()
        wrapper = from_json(text)
    except ValueError as error:
        raise ValueError(f"the parameter {name!r} cannot be decoded: {error}") from None
    if not _schema_of(wrapper):
        raise ValueError(f"the parameter {name!r} is not an object with an iglu `schema` and `data`")
    return text, wrapper["data"]


def _schema_of(value: Any) -> tuple[str, ...] | None:
    match = isinstance(value, dict) and "data" in value and _IGLU.fullmatch(str(value.get("schema")))
    return match.groups() if match else None


def _derived_time(row: Mapping[str, Any], received: datetime) -> datetime:
    """A device's clock may be wrong, so it only tells how long the event waited there."""
    true, created, sent = (row.get(f"{name}_tstamp") for name in ("true", "dvce_created", "dvce_sent"))
    if isinstance(true, datetime):
        return true
    if isinstance(created, datetime) and isinstance(sent, datetime) and created < sent:
        try:
            return received - (sent - created)
        except OverflowError:
            raise ValueError("the parameters 'dtm' and 'stm' are thousands of years apart") from None
    return received
