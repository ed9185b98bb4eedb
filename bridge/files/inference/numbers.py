"""Numbers as people write them, and the type that holds them all."""

from dataclasses import dataclass
from decimal import Context, Decimal

import pyarrow as pa
import pyarrow.compute as pc

from bridge.streams import MAX_PRECISION, Type

OTHER_MARK = {".": ",", ",": "."}
SIGN = "[-+\u2212]?"

_SPACERS = "\u00a0\u202f\u2009'\u2019"
_SAFE_DIGITS = 15
_USUAL_PRECISION = 38


def number_pattern(mark: str) -> str:
    """Matches a number whose decimal mark is `mark`, with or without separators between thousands."""
    point, other = f"[{mark}]", f"[{OTHER_MARK[mark]}]"
    grouped = rf"[1-9]\d{{0,2}}(({other}\d{{3}})+|([ {_SPACERS}]\d{{3}})+)|[1-9]\d?(,\d\d)+,\d{{3}}"
    grouped = grouped if mark == "." else grouped.rpartition("|")[0]  # lakhs go with a decimal point
    return rf"^{SIGN}((\d+|{grouped})({point}\d+)?|{point}\d+)([eE][-+]?\d{{1,3}})?$"


def respell_numbers(cells: pa.Array, mark: str) -> pa.Array:
    """Numbers in plain form. Every other cell is left as it is, for the value check to refuse."""
    plain = pc.replace_substring_regex(cells, f"[{OTHER_MARK[mark]} {_SPACERS}]", "")
    plain = pc.replace_substring(pc.replace_substring(plain, ",", "."), "\u2212", "-")
    return pc.if_else(pc.match_substring_regex(cells, number_pattern(mark)), plain, cells)


def read_as_number(name: str, code: str) -> str:
    return f"{name!r} is a field of numbers, so {code} loses its start; a code needs a `string` field"


@dataclass
class Digits:
    """How much room a column's numbers need."""

    whole: int = 0
    scale: int = 0
    beyond_long: bool = False
    beyond_double: bool = False
    floating: bool = False
    """Whether any has an exponent or is not finite."""

    def add(self, numbers: pa.Array) -> None:
        """Takes numbers in plain form without exponents."""
        if not len(numbers):
            return
        lengths = pc.binary_length(numbers).to_numpy()
        points = pc.find_substring(numbers, ".").to_numpy()
        self.scale = max(self.scale, int(((lengths - points - 1) * (points >= 0)).max()))
        self.whole = max(self.whole, int(points.max()), int((lengths * (points < 0)).max()))
        if not self.beyond_long and self.whole > 18:
            try:
                numbers.filter((points < 0) & (lengths > 18)).cast(pa.int64())
            except pa.ArrowInvalid:
                self.beyond_long = True
        if not self.beyond_double:
            long = numbers.filter(lengths > _SAFE_DIGITS + (points >= 0))
            doubtful = long.filter(pc.not_equal(long.cast(pa.float64()).cast(pa.string()), long))
            self.beyond_double = not all(_double_keeps(scalar.as_py()) for scalar in doubtful)

    def type(self) -> Type | None:
        """None if no numeric type holds them."""
        if self.floating or (self.scale and not self.beyond_double):
            return Type("double")
        if not self.scale and not self.beyond_long:
            return Type("long")
        # The widest of its size, to leave room for later files.
        fitting = [size for size in (_USUAL_PRECISION, MAX_PRECISION) if self.whole + self.scale <= size]
        return Type("decimal", precision=fitting[0], scale=self.scale) if fitting else None


def _double_keeps(spelt: str) -> bool:
    """Whether the nearest double prints as this, in its shortest form or to as many digits."""
    exact, nearest = Decimal(spelt), float(spelt)
    return exact in (Decimal(repr(nearest)), Context(len(exact.as_tuple().digits)).create_decimal(nearest))
