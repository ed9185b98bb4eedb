"""The notes in which the file emitter keeps its offsets beside its files."""

import json
from typing import Any

from bridge.plugin import Stop
from kbridge_plugins.file.storage import Storage

_FORMAT = 1


def read_note(storage: Storage, name: str) -> dict[str, Any]:
    """Empty if there is none."""
    if (content := storage.read(name)) is None:
        return {}
    try:
        note: dict[str, Any] = json.loads(content)
        is_later = note.pop("format") > _FORMAT
    except (ValueError, KeyError, TypeError, AttributeError):
        raise Stop(f"{name} is damaged; remove it, and the last events may be written twice") from None
    if is_later:
        raise Stop(f"a later kbridge wrote {name}; upgrade this one")
    return note


def write_note(storage: Storage, name: str, note: dict[str, Any]) -> None:
    storage.write(name, json.dumps({"format": _FORMAT, **note}).encode())
