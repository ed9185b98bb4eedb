"""Numbers in the time field, which count from 1970 in a unit that their size tells."""

from bisect import bisect_right
from dataclasses import replace
from datetime import UTC
from typing import Any

from bridge.errors import UnreadableInput
from bridge.files.inference import DATES, EPOCH_BOUNDS, NUMBERS, Tally
from bridge.files.reader import Note
from bridge.streams import INTEGERS, TIMESTAMPS, EpochUnit, Field, Type, check_column, json_values

_UNITS: dict[EpochUnit, str] = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
_LATEST_SECONDS = 1e10


def epoch_unit(member: Field, tally: Tally, given: EpochUnit | None, note: Note) -> EpochUnit | None:
    """None if the column has no numbers that can be times. Sizes that disagree raise UnreadableInput."""
    name, declared = member.name, member.type.epoch
    if not tally.values & NUMBERS:
        return None
    unit = given
    if unit is None and tally.span:
        low, high = (list(_UNITS)[bisect_right(EPOCH_BOUNDS, size) - 1] for size in tally.span)
        unit, doubt = high, None
        if declared is None and tally.compact > 0:
            pattern = "%Y%m%d%H%M%S%f"[: max(8, len(f"{tally.span[1]:.0f}") - 2)][:14]
            raise UnreadableInput(
                f"the numbers in {name!r}, such as {tally.examples['whole']}, may be epoch {_UNITS[high]} or dates and "
                f"times run together; give --epoch {high} for the one, "
                f"or a --time-format such as {pattern} for the other",
                option="time_format",
            )
        if declared not in (None, high):
            doubt = f"epoch {_UNITS[high]}, but the stream takes {_UNITS[declared]}"
        elif declared is None and low != high:
            doubt = f"both epoch {_UNITS[low]} and {_UNITS[high]}"
        elif declared is None and high == "s" and tally.span[1] > _LATEST_SECONDS:
            doubt = "epoch seconds after the year 2286, or milliseconds before 1974"
        if doubt:
            raise UnreadableInput(
                f"the numbers in {name!r} look like {doubt}; --epoch s, ms, us or ns sets their unit", option="epoch"
            )
    if unit and unit != declared:
        note(f"{name!r} read as epoch {_UNITS[unit]}")
    return unit


def time_type(member: Field, tally: Tally, given: EpochUnit | None, note: Note) -> Type:
    """The type of a time field that was inferred as text or numbers."""
    if unit := epoch_unit(member, tally, given, note):
        return Type("timestamp-nanos" if unit == "ns" else "timestamp", epoch=unit)
    if tally.values & DATES:
        return tally.date_type()
    if tally.values & NUMBERS:
        note(
            f"{member.name!r} is kept as whole numbers, not instants; --epoch gives their unit if they count from "
            "1970, and --time-format reads them as dates, with %Y%m%d or with excel for a spreadsheet's serial days"
        )
        return member.type if member.type.kind in INTEGERS else Type("long")
    holds = next((tally.examples[kind] for kind in sorted(tally.values)), "no dates or numbers")
    raise UnreadableInput(
        f"--time {member.name!r} holds {holds}; it needs dates, instants or whole numbers, or a --time-format",
        option="time_format",
    )


def with_unit(member: Field, unit: EpochUnit) -> Field:
    return replace(member, type=replace(member.type, epoch=unit)) if member.type.kind in TIMESTAMPS else member


def as_instants(values: list[Any], unit: EpochUnit) -> list[Any]:
    """Epoch numbers as ISO instants. Every other value is left as it is."""
    type_ = Type("timestamp-nanos" if unit == "ns" else "timestamp", epoch=unit)
    numbers = [None if isinstance(value, str) and "-" in value[1:] else value for value in values]
    instants = json_values(check_column(numbers, type_, UTC, True)[0], type_)
    return [instant or value for instant, value in zip(instants, values, strict=True)]
