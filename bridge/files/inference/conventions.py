"""Which decimal mark and which order of day and month a column uses. What cannot be told is refused."""

from collections.abc import Iterable, Mapping

from bridge.errors import UnreadableInput
from bridge.files.inference.tally import Tally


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
    """Dates such as 24/03/05 have the year last only if their days then vary more than their years do."""
    ends = [pair for tally in tallies.values() for pair in tally.date_ends]
    if not ends or spellings_in(tallies.values(), "year last"):
        return
    days, years = zip(*ends, strict=True)
    lead = (max(days) - min(days)) - (max(years) - min(years))
    # With dots the day comes first nearly everywhere, so those win a tie.
    if lead < 0 or max(days) > 31 or (lead == 0 and spellings_in(tallies.values(), "slashes")):
        name, tally = next(pair for pair in tallies.items() if pair[1].date_ends)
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
