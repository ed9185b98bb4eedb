"""Which decimal mark and which order of day and month a column uses. What cannot be told is refused."""

from collections.abc import Iterable, Mapping

from bridge.errors import UnreadableInput
from bridge.files.inference.tally import Tally

_MONTHLY_YEARS = 12
_MONTH_DAYS = (0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)


def spellings_in(tallies: Iterable[Tally], *features: str) -> set[str]:
    """Those of the features that any of the columns shows."""
    return {feature for tally in tallies for feature in features if feature in tally.examples}


def decimal_mark(name: str, tally: Tally, in_file: set[str], delimiter: str) -> str:
    """By the column's own numbers, or else the file's. Commas between cells speak for a decimal point."""
    own = spellings_in([tally], ".", ",")
    marks = own or in_file
    doubts = {mark for mark in ".," if f"{mark}?" in tally.examples}
    if delimiter == "," and ("." in in_file or not marks) and not ("," in own and "," in doubts):
        return "."
    if len(marks) == 1 and (own or delimiter != "," or doubts <= marks):
        return min(marks)
    # What writes 1.5 as 1.500 would also write 2 as 2.000.
    looks_grouped = ".?0" in tally.examples and "whole" in tally.kinds
    if not doubts or (doubts == {"."} and not marks and delimiter != ";" and not looks_grouped):
        return "."
    raise UnreadableInput(
        f"in column {name!r}, the mark in {tally.examples[f'{min(doubts)}?']} may be a decimal mark or separate "
        "thousands; give --decimal . or --decimal ,",
        option="decimal",
    )


def check_year_is_last(tallies: Mapping[str, Tally]) -> None:
    """Dates such as 24/03/05 have the year last only if they make no likely series with the year first."""
    dates = [numbers for tally in tallies.values() for numbers in tally.short_dates]
    if not dates or spellings_in(tallies.values(), "year last"):
        return
    firsts, months, lasts = zip(*dates, strict=True)
    lead = (max(firsts) - min(firsts)) - (max(lasts) - min(lasts))
    # With dots the day comes first nearly everywhere. With slashes, the dates may be monthly over some years.
    needed = 0 if not spellings_in(tallies.values(), "slashes") else 1 if len(set(months)) == 1 else _MONTHLY_YEARS
    on_month_bounds = all(last == 1 or last >= _MONTH_DAYS[month] for _, month, last in dates)
    if lead < needed or on_month_bounds or max(firsts) > 31:
        name, tally = next(pair for pair in tallies.items() if pair[1].short_dates)
        raise UnreadableInput(
            f"column {name!r} has dates such as {tally.examples['year?']}, in which the year may be first or last; "
            "give --date-order dmy, --date-order mdy or --date-order ymd",
            option="date_order",
        )


def date_order(name: str, tally: Tally, in_file: set[str]) -> str | None:
    """By the column's own dates, or else the file's. None if it makes no difference."""
    own = spellings_in([tally], "dmy", "mdy")
    if not own and "order?" not in tally.examples:
        return None
    if len(orders := own or in_file) == 1:
        return min(orders)
    if own:
        cause = f"has the day first in {tally.examples['dmy']} and the month first in {tally.examples['mdy']}"
    else:
        cause = f"has dates such as {tally.examples['order?']}, in which day and month cannot be told apart"
    raise UnreadableInput(f"column {name!r} {cause}; give --date-order dmy or --date-order mdy", option="date_order")
