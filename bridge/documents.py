"""Reading what people write by hand: YAML, durations and paths, with errors that say what to change."""

import difflib
import io
import json
import re
from collections.abc import Iterable, Mapping
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationError,
    ValidationInfo,
    WithJsonSchema,
    model_validator,
)
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.reader import ReaderError

from bridge.wire import PUBLISHER_NAME, PUBLISHER_NAME_RULE

_MAX_NODES = 200_000
_MAX_DEPTH = 100
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_DURATION = r"^(\d{1,9}(?:\.\d+)?) ?(ms|s|m|h|d|w)$"


def load_document(text: str | bytes) -> Any:
    """Parse YAML 1.2 or JSON, in which `no` is text and a repeated key is an error. Raises ValueError."""
    try:
        document = _parse(text)
    except MarkedYAMLError as error:
        where = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise ValueError(f"{where}{_without_values(error)}{_whitespace_hint(text)}") from None
    except (YAMLError, RecursionError, TypeError) as error:
        raise ValueError(f"not YAML or JSON: {str(error).splitlines()[0]}") from error
    check_size(document)
    return document


def _without_values(error: MarkedYAMLError) -> str:
    """The parser's own words quote values, which may be secrets."""
    if error.problem == "but found another document":
        return "`---` starts a second document; give one at a time, or several definitions as one list"
    if re.search(r"\b(alias|anchor|tag)\b", f"{error.context} {error.problem}") and "duplicate key" not in str(
        error.problem
    ):
        return "a value that starts with *, & or ! must be in quotes"
    return str(error.problem).partition(" with value ")[0]


def _whitespace_hint(text: str | bytes) -> str:
    """Names a tab or no-break space, which looks like a space in an editor but is none to YAML."""
    spelt = text.decode(errors="replace") if isinstance(text, bytes) else text
    for pattern, what in ((r"(?m)^ *\t", "is indented with a tab"), (r"(?m)(^ *|[:-])\xa0", "has a no-break space")):
        if (match := re.search(pattern, spelt)) and not spelt.lstrip().startswith(("{", "[")):
            line = spelt.count("\n", 0, match.end()) + 1
            return f"; line {line} {what}, where YAML needs plain spaces"
    return ""


def _parse(text: str | bytes) -> Any:
    try:
        # Not all JSON is YAML: tabs and escaped surrogate pairs are not.
        return json.loads(text, object_pairs_hook=_without_repeats)
    except ValueError:
        pass
    try:
        return YAML(typ="safe", pure=True).load(text)
    except ReaderError:
        raise ValueError("it is not text in UTF-8 or UTF-16; save it as UTF-8") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(mapping := dict(pairs)) < len(pairs):
        raise ValueError  # YAML's parser says where
    return mapping


def dump_document(document: Any) -> bytes:
    yaml, out = YAML(pure=True), io.BytesIO()
    yaml.width = 120
    yaml.dump(document, out)
    return out.getvalue()


def check_size(document: Any) -> None:
    """Refuse a document that is too deep or, once its YAML aliases are followed, too large to walk."""
    pending = [(document, 0)]
    for _ in range(_MAX_NODES):
        if not pending:
            return
        node, depth = pending.pop()
        if depth > _MAX_DEPTH:
            raise ValueError(f"it is nested more than {_MAX_DEPTH} levels deep")
        if isinstance(node, Mapping | list):
            pending.extend((child, depth + 1) for child in (node.values() if isinstance(node, Mapping) else node))
        if len(pending) > _MAX_NODES:
            break
    raise ValueError(f"it has more than {_MAX_NODES:,} entries")


def did_you_mean(word: object, choices: Iterable[str]) -> str:
    """` (did you mean 'x'?)` for the closest choice, or nothing."""
    by_folded = {choice.casefold(): choice for choice in choices}
    close = difflib.get_close_matches(str(word)[:200].casefold(), by_folded, n=1)
    return f" (did you mean {by_folded[close[0]]!r}?)" if close else ""


class StrictModel(BaseModel):
    """A model for which an unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True, use_attribute_docstrings=True)

    @model_validator(mode="wrap")
    @classmethod
    def _name_unknown_keys(cls, data: Any, validate: Any) -> Self:
        if isinstance(data, Mapping) and (unknown := unknown_settings(cls, data)):
            raise ValueError(unknown)
        model: Self = validate(data)
        return model


def unknown_settings(model: type[BaseModel], given: Iterable[object], nearby: Iterable[str] = ()) -> str:
    """What is wrong with the keys that the model forbids, if any. A hint may also name one of the `nearby`."""
    if model.model_config.get("extra") != "forbid":
        return ""
    known = [field.alias or name for name, field in model.model_fields.items()]
    return "; ".join(_unknown_setting(key, [*known, *nearby]) for key in given if key not in known)


def _unknown_setting(key: object, known: list[str]) -> str:
    if isinstance(key, str) and (joined := re.match(r"[^:=]*[:=]", key)):  # the rest is a value, and may be a secret
        return f"unknown setting {joined[0]!r}...; write a colon and a space between a setting and its value"
    return f"unknown setting {key!r}{did_you_mean(key, known)}"


def explain(error: ValidationError, within: str = "") -> str:
    """Each fault with the setting that it is in. Never repeats the input, which may be a secret."""
    faults = []
    for fault in error.errors():
        where = ".".join(str(part) for part in (within, *fault["loc"]) if part != "")
        message = in_words(fault).removeprefix("Value error, ").replace("Field required", "missing")
        if fault["type"] in ("model_type", "dict_type"):
            message = "expected a mapping of names to values"
        faults.append(f"{where}: {message}" if where else message)
    return "; ".join(faults)


def in_words(fault: Mapping[str, Any]) -> str:
    """pydantic's message, or the rule that its pattern stands for."""
    return PUBLISHER_NAME_RULE if fault.get("ctx", {}).get("pattern") == PUBLISHER_NAME else str(fault["msg"])


def _duration(value: object) -> timedelta:
    if isinstance(value, timedelta):
        return value
    if match := re.match(_DURATION, str(value)):
        return timedelta(seconds=min(float(match[1]) * _SECONDS[match[2]], 1e11))
    raise ValueError("expected a duration such as 250ms, 30s, 5m, 12h or 7d")


def spell_duration(duration: timedelta) -> str:
    """As `Duration` reads it back exactly."""
    seconds = duration.total_seconds()
    for unit in "dhm":
        if seconds and seconds % _SECONDS[unit] == 0:
            return f"{seconds / _SECONDS[unit]:.0f}{unit}"
    return f"{seconds * 1000:g}ms" if 0 < seconds < 1 else f"{seconds:f}".rstrip("0").rstrip(".") + "s"


Duration = Annotated[timedelta, BeforeValidator(_duration), WithJsonSchema({"type": "string", "pattern": _DURATION})]


def _beside_configuration(path: Path, info: ValidationInfo) -> Path:
    return Path((info.context or {}).get("directory", Path())) / path.expanduser()


ConfigPath = Annotated[Path, AfterValidator(_beside_configuration)]
"""A path which, if relative, starts at the configuration file."""


def listed(value: Any) -> Any:
    """For a setting that takes one text or a list of them."""
    return [] if value is None else [value] if isinstance(value, str) else value
