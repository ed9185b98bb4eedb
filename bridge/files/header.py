"""Column names as people type them, matched to fields."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

from bridge.documents import did_you_mean
from bridge.errors import BadRequest, UnreadableInput
from bridge.streams import RESERVED_FIELDS, StreamDefinition

_MAX_LISTED = 8


def tidy(name: str) -> str:
    """A name without outer spaces, and with a plain space for a line break or any other kind of space."""
    return name.strip() if name.isprintable() else " ".join(name.replace("\ufeff", "").split())


def folded(name: str) -> str:
    return unicodedata.normalize("NFC", tidy(name)).casefold()


def find_name(wanted: str, names: Iterable[str]) -> str | None:
    """The name that is `wanted` exactly, or else the only one that is, apart from case and outer spaces."""
    alike = [name for name in names if folded(name) == folded(wanted)]
    return wanted if wanted in alike else alike[0] if len(alike) == 1 else None


def column_for(flag: str, wanted: str, names: list[str]) -> str:
    if (name := find_name(wanted, names)) is None:
        raise BadRequest(f"{flag} {wanted!r} is not a column{did_you_mean(wanted, names)}; there are {listed(names)}")
    return name


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MAX_LISTED} more" if len(names) > _MAX_LISTED else ""
    return ", ".join(repr(name[:60]) for name in names[:_MAX_LISTED]) + more


def check_distinct(names: Iterable[str]) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise UnreadableInput(f"more than one column is named {listed(repeated)}; rename or remove one")


def match_columns(columns: Sequence[str], definition: StreamDefinition) -> list[str]:
    """The field that each column fills. Raises UnreadableInput if a column is unknown or a required one absent."""
    known = {name: member.name for member in definition.fields for name in (member.name, *member.aliases)}
    known |= {name: name for name in RESERVED_FIELDS}
    matched = [column if column in known else find_name(column, known) for column in columns]
    names = [known[name] for name in matched if name is not None]
    check_distinct(names)
    # A file of deletes needs only keys.
    may_delete, given = "_delete" in names or "_flags" in names, set(names)
    unfilled = [member for member in definition.fields if member.name not in given]
    missing = [one.name for one in unfilled if one.required and (one.name in definition.key or not may_delete)]
    unknown = [column for column, name in zip(columns, matched, strict=True) if name is None]
    faults = [
        f"its column {column[:60]!r} is not a field{did_you_mean(column, (one.name for one in unfilled))}"
        for column in unknown[:_MAX_LISTED]
    ]
    faults += [f"it has no column {listed(missing)}"] if missing else []
    if faults:
        cure = "mend the header, or define a new version" if names else "check --header-line and --delimiter"
        raise UnreadableInput(f"the file does not fit stream {definition.id}: {'; '.join(faults)}; {cure}")
    return names
