"""MQTT topic filters whose levels may name fields, as in `sensors/{device}/reading`."""

import re
from collections.abc import Mapping
from typing import Any

_FIELD = re.compile(r"\{([^{}]+)\}")
_NOT_IN_A_LEVEL = re.compile(r"[/+#\x00-\x1f\x7f-\x9f]")
_MAX_BYTES = 65_535


class TopicTemplate:
    def __init__(self, text: str) -> None:
        """Raises ValueError."""
        self._levels = text.split("/")
        self._fields = {at: named[1] for at, one in enumerate(self._levels) if (named := _FIELD.fullmatch(one))}
        self.fields = set(self._fields.values())
        plain = [one for at, one in enumerate(self._levels) if at not in self._fields and one not in ("+", "#")]
        if not text or "#" in self._levels[:-1] or any(re.search(r"[+#{}\x00]", one) for one in plain):
            raise ValueError("expected a topic filter, in which +, a last # and {field} are whole levels")
        if text.startswith("$share/"):
            raise ValueError("a shared subscription would break the order of a key's rows")

    def filter(self, values: Mapping[str, Any] | None = None) -> str | None:
        """For these values of fields, and any of the others. None if no topic can have them."""
        texts = {name: str(value) for name, value in (values or {}).items()}
        levels = [
            texts.get(self._fields[at], "+") if at in self._fields else one for at, one in enumerate(self._levels)
        ]
        topic = "/".join(levels)
        return None if any(map(_NOT_IN_A_LEVEL.search, texts.values())) or len(topic.encode()) > _MAX_BYTES else topic

    def values(self, topic: str) -> dict[str, str]:
        """Of a topic that matches."""
        levels = topic.split("/")
        return {name: levels[at] for at, name in self._fields.items() if at < len(levels)}
