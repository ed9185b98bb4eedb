"""What one column of text holds, counted a block at a time in constant memory."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from bridge.files.inference.dates import ANY_DATE, ISO_DATE, ISO_INSTANT, read_date
from bridge.files.inference.nulls import NAN_WORDS, NULL_WORDS
from bridge.files.inference.numbers import OTHER_MARK, SIGN, Digits, number_pattern, respell_numbers
from bridge.streams import Int64s, Type

EPOCH_BOUNDS = (1e8, 1e11, 1e14, 1e17)

_WORDS = {"null": pa.array(sorted(NULL_WORDS)), "nan": pa.array(sorted(NAN_WORDS))}
# No cell is of two of these kinds, so they may be tried in any order. A plus with many digits is a phone number.
_PLAIN = {
    "whole": r"-?(0|[1-9]\d*)|\+(0|[1-9]\d{0,5})",
    "fraction": r"[-+]?(0|[1-9]\d*)?\.\d+",
    "instant": ISO_INSTANT,
    "date": ISO_DATE,
    "text": r"[^\d]*",
}
_TEXT_WITHOUT_DIGITS = {"boolean": r"(?i)true|false|yes|no", "infinite": r"(?i)[-+]?inf(inity)?"}
_CODE = rf"{SIGN}0\d+([.,]\d+)?|\+\d+"
# Numbers only beside others: these are also how addresses and phone numbers are written.
_LOOKALIKE = r"\d{1,3}(\.\d{3}){3}|\+?\d{1,3}( \d{3})+"
_EITHER_MARK = rf"{SIGN}[1-9]\d{{0,2}}[.,]\d{{3}}"
# yyyyMMddHH and what may follow it, with a short year, and with the year last.
_COMPACT = (
    r"^((19\d\d|2[01]\d\d|[23]\d)(0[1-9]|1[0-2])[0-3]\d|[0-3]\d[0-3]\d20\d\d)([01]\d|2[0-4])(([0-5]\d){0,2}|\d{7})$"
)
_NANOS = r"[.,]\d{6}0*[1-9]"
_ONES = bytes.maketrans(b"0123456789", b"1111111111")
_DIGITS_MATTER = r"\d{7}|(\d[^\d:]?){15}|\x{2212}|^[\s\pZ]|\d.*[\s\pZ]$"
NUMBERS = frozenset({"whole", "fraction", "spelt number", "infinite"})
DATES = frozenset({"date", "instant", "spelt date", "spelt instant"})


def _split(cells: pa.Array, pattern: str) -> tuple[pa.Array, pa.Array]:
    """The cells that match, and the others."""
    if not len(cells):
        return cells, cells
    matching = pc.match_substring_regex(cells, f"^(?:{pattern})$")
    if matching.true_count == len(cells):
        return cells, cells[:0]
    return cells.filter(matching), cells.filter(pc.invert(matching))


def _representatives(cells: pa.Array) -> Int64s:
    """The positions of the cells to classify. Of cells that differ only in digits that do not matter, the first."""
    if cells.null_count == len(cells):
        return np.arange(0)
    _, offsets, data = cells.buffers()
    bounds = np.frombuffer(offsets, np.int32)[cells.offset :][: len(cells) + 1]
    spelt = data[bounds[0] : bounds[-1]].to_pybytes() + b"  "
    codes, forms, bounds = np.frombuffer(spelt, np.uint8), bytearray(spelt.translate(_ONES)), bounds - bounds[0]
    # A leading zero, also after a sign, is part of the form.
    first = bounds[:-1] + np.isin(codes[bounds[:-1]], tuple(b"+-"))
    np.frombuffer(forms, np.uint8)[first[codes[first] == ord("0")]] = ord("0")
    valid = cells.is_valid().to_numpy(zero_copy_only=False)
    encoded = pa.StringArray.from_buffers(len(cells), pa.py_buffer(bounds), pa.py_buffer(forms)).dictionary_encode()
    distinct, form = encoded.dictionary, encoded.indices.to_numpy()
    is_date = matches(distinct, f"^{ANY_DATE}$") & ~matches(distinct, f"^({ISO_DATE}|{ISO_INSTANT})$")
    each = is_date | matches(distinct, _DIGITS_MATTER)
    is_first = np.diff(np.maximum.accumulate(form), prepend=-1) > 0
    is_first[np.flatnonzero(valid & (np.diff(bounds) == 0))[:1]] = True  # empty text has the form of null
    return np.flatnonzero(valid & (is_first | each[form]))


class Tally:
    """The kinds of cell in a column, with an example of each for messages."""

    def __init__(self) -> None:
        self.kinds: Counter[str] = Counter()
        """Roughly how many different forms of cell each kind has."""
        self.examples: dict[str, str] = {}
        """An example of each kind, and of each spelling that bears on how the column is read."""
        self.digits = {".": Digits(), ",": Digits()}
        """The numbers as they would be under each decimal mark."""
        self.has_empty = False
        self.span: tuple[float, float] | None = None
        """The least and greatest size of the plain numbers that are large enough to be epoch times."""
        self.compact = 0
        """By how many a sample of those numbers has more that are dates and times run together than others."""
        self.short_dates: set[tuple[int, int, int]] = set()
        """The numbers of the dates in which the first or the last may be the year."""
        self._block: tuple[pa.Array, Int64s | None] = (pa.array([], pa.string()), None)

    def add(self, cells: pa.Array, lines: Int64s | None = None) -> None:
        self.has_empty |= cells.null_count > 0
        chosen = _representatives(cells)
        cells = cells.take(chosen)
        trimmed = pc.utf8_trim_whitespace(cells)
        self._block = (trimmed, None if lines is None else lines[chosen])
        if not trimmed.equals(cells):
            self.examples["spaces"] = ""
        rest = pc.unique(trimmed)
        for kind in sorted(_PLAIN, key=lambda kind: -self.kinds[kind]):
            matching, rest = _split(rest, _PLAIN[kind])
            if len(matching):
                self._add_plain(kind, matching)
        if len(rest):
            self._add_others(rest)
        self._block = (pa.array([], pa.string()), None)

    def _keep_example(self, feature: str, matching: pa.Array | str) -> None:
        if len(matching) and feature not in self.examples:
            cell, (cells, lines) = matching if isinstance(matching, str) else matching[0].as_py(), self._block
            where = "" if lines is None else f" on line {lines[pc.index(cells, cell).as_py()]}"
            self.examples[feature] = f"{cell[:40]!r}{where}"

    def _count(self, kind: str, matching: pa.Array) -> None:
        if len(matching):
            self.kinds[kind] += len(matching)
            self._keep_example(kind, matching)

    def _add_plain(self, kind: str, matching: pa.Array) -> None:
        if kind == "text":
            for word, spellings in _WORDS.items():
                is_word = pc.is_in(matching, spellings)
                self._count(word, words := matching.filter(is_word))
                self._keep_example(f"{word} word", words.filter(pc.not_equal(words, "")))
                matching = matching.filter(pc.invert(is_word))
            for word, pattern in _TEXT_WITHOUT_DIGITS.items():
                words, matching = _split(matching, pattern)
                self._count(word, words)
                if word == "boolean":
                    self._keep_example("no code", _split(words, "NO|no")[1])
        elif kind == "instant" and pc.max(pc.binary_length(matching)).as_py() > 26:
            self._keep_example("nanos", matching.filter(pc.match_substring_regex(matching, _NANOS)))
        elif kind in ("whole", "fraction"):
            self._add_span(matching.filter(pc.greater(pc.binary_length(matching), 8)))
            self.digits["."].add(matching)
            if kind == "whole":
                self.digits[","].add(matching)
            elif "." not in self.examples or ".?" not in self.examples:
                doubtful, certain = _split(matching, _EITHER_MARK)
                self._keep_example(".?", doubtful)
                self._keep_example(".?0", doubtful.filter(pc.ends_with(doubtful, "0")))
                self._keep_example(".", certain)
        self._count(kind, matching)

    def _add_span(self, numbers: pa.Array) -> None:
        sizes = np.abs(numbers.cast(pa.float64()).to_numpy())
        if len(sizes := sizes[sizes >= EPOCH_BOUNDS[0]]):
            ends = [float(sizes.min()), float(sizes.max()), *(self.span or ())]
            self.span = min(ends), max(ends)
            is_compact = matches(numbers[:100], _COMPACT)
            self.compact += 2 * int(is_compact.sum()) - len(is_compact)

    def _add_others(self, rest: pa.Array) -> None:
        codes, rest = _split(rest, _CODE)
        self._count("code", codes)
        dates, rest = _split(rest, ANY_DATE)
        self._add_dates(dates)
        lookalikes, rest = _split(rest, _LOOKALIKE)
        self._count("lookalike", lookalikes)
        self._keep_example("address", lookalikes.filter(pc.match_substring(lookalikes, ".")))
        fits = {mark: pc.match_substring_regex(rest, number_pattern(mark)) for mark in ".,"}
        is_number = pc.or_(*fits.values())
        self._count("text", rest.filter(pc.invert(is_number)))
        self._count("spelt number", rest.filter(is_number))
        if not is_number.true_count:
            return
        bare, others = _split(rest.filter(is_number), r"\d+[eE]\d+")
        self._keep_example("bare exponent", bare)
        self._keep_example("no code", others)
        self._keep_example(",?", _split(rest, _EITHER_MARK)[0])
        for mark, fit in fits.items():
            self._keep_example(mark, rest.filter(pc.and_not(fit, fits[OTHER_MARK[mark]])))
            floating, fixed = _split(respell_numbers(rest.filter(fit), mark), ".*[eE].*")
            self.digits[mark].floating |= len(floating) > 0
            self.digits[mark].add(fixed)
            self._add_span(floating)

    def _add_dates(self, cells: pa.Array) -> None:
        self._keep_example("nanos", cells.filter(pc.match_substring_regex(cells, _NANOS)))
        for cell in cells.to_pylist():
            date = read_date(cell)
            readings = date.readings if date else {}
            if date and date.numbers:
                self.short_dates.add(date.numbers)
                self._keep_example("year?", cell)
                if "/" in cell:
                    self._keep_example("slashes", cell)
            elif date and date.short_year and readings:
                self._keep_example("year last", cell)
            kind = "text" if not readings else "spelt instant" if "T" in min(readings.values()) else "spelt date"
            self.kinds[kind] += 1
            self._keep_example(kind, cell)
            if len(readings) == 1:
                self._keep_example(next(iter(readings)), cell)
            elif len(set(readings.values())) == 2:
                self._keep_example("order?", cell)
            if date and date.short_year:
                self._keep_example("short year", cell)

    @property
    def values(self) -> set[str]:
        """The kinds of cell that are there, apart from words for "no value"."""
        return self.kinds.keys() - _WORDS.keys()

    @property
    def code(self) -> str | None:
        """A cell such as 12E3 or NO, if no other shows that the column has floating-point numbers or booleans."""
        if "no code" in self.examples or "fraction" in self.kinds:
            return None
        return self.examples.get("bare exponent") or self.examples.get("boolean")

    def date_type(self) -> Type:
        if not self.values & {"instant", "spelt instant"}:
            return Type("date")
        return Type("timestamp-nanos" if "nanos" in self.examples else "timestamp")

    def number_type(self, mark: str) -> Type | None:
        """None if the numbers cannot all be read with this decimal mark, or no type holds them."""
        if OTHER_MARK[mark] in self.examples or (mark == "." and "address" in self.examples):
            return None
        type_ = self.digits[mark].type()
        return Type("double") if type_ and "infinite" in self.kinds else type_


def matches(texts: pa.Array, pattern: str) -> NDArray[np.bool_]:
    matching: NDArray[np.bool_] = pc.match_substring_regex(texts, pattern).to_numpy(zero_copy_only=False)
    return matching
