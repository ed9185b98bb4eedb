"""MQTT topics whose levels may name fields, as in `sensors/{device}/reading`, and how values are spelt in them."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, unquote

from kbridge_plugins.shared import to_json

FIELD = re.compile(r"\{([^{}]+)\}")
_NON_CHARACTERS = "".join(chr(plane << 16 | low) for plane in range(17) for low in (0xFFFE, 0xFFFF))
FORBIDDEN = f"+#\x00-\x1f\x7f-\x9f\ufdd0-\ufdef{_NON_CHARACTERS}"
_ESCAPED = re.compile(f"[/{FORBIDDEN}]|%(?=[0-9A-Fa-f]{{2}})")
_MAX_BYTES = 65_535


def text_of(value: Any) -> str:
    return value if isinstance(value, str) else to_json(value).decode()


def level_of(text: str, *, is_first: bool = False) -> str:
    """A value stays within its level, and different values stay different. As little as possible is escaped, so
    that other programs' topics, such as `50%`, mean what they say."""
    level = _ESCAPED.sub(lambda match: quote(match[0], safe=""), text)
    return f"%24{level[1:]}" if is_first and level.startswith("$") else level


def _value_of(level: str, is_first: bool) -> str:
    text = unquote(level)
    return text if level_of(text, is_first=is_first) == level else level


class TopicTemplate:
    def __init__(self, text: str) -> None:
        """Raises ValueError."""
        self._levels = text.split("/")
        self._fields = {at: named[1] for at, one in enumerate(self._levels) if (named := FIELD.fullmatch(one))}
        self.fields = set(self._fields.values())
        plain = [one for at, one in enumerate(self._levels) if at not in self._fields and one not in ("+", "#")]
        if not text or "#" in self._levels[:-1] or any(re.search(r"[+#{}\x00]", one) for one in plain):
            raise ValueError("expected a topic filter, in which +, a last # and {field} are whole levels")
        if text.startswith("$share/"):
            raise ValueError("a shared subscription would break the order of a key's rows")

    def filter(self, values: Mapping[str, Any] | None = None) -> str | None:
        """For these values of fields, and any of the others. None if no topic can have them."""
        given, levels = values or {}, list(self._levels)
        for at, name in self._fields.items():
            levels[at] = level_of(str(given[name]), is_first=at == 0) if name in given else "+"
        topic = "/".join(levels)
        return None if len(topic.encode()) > _MAX_BYTES else topic

    def values(self, topic: str) -> dict[str, str]:
        """Of a topic that matches."""
        levels = topic.split("/")
        return {name: _value_of(levels[at], at == 0) for at, name in self._fields.items() if at < len(levels)}
