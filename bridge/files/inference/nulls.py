"""The words that mean "no value"."""

from bridge.streams import BINARY, Type

NULL_WORDS = frozenset(
    {"", "NA", "N/A", "n/a", "na", "N/a", "n.a.", "N.A.", "#N/A", "#NA", "<NA>", "NaT", "\\N", "-", "--", "\u2014"}
    | {"null", "NULL", "Null", "None", "none", "NONE", "nil"}
)
NAN_WORDS = frozenset({"NaN", "nan", "NAN"})
"""A value among fractions, and a gap anywhere else."""


def null_words(type_: Type) -> frozenset[str]:
    """Empty where text must be taken as it stands: `null` is also base64."""
    if type_.kind in BINARY | {"string", "union"} or any(symbol != symbol.strip() for symbol in type_.symbols):
        return frozenset()
    words = NULL_WORDS if type_.kind in ("float", "double") else NULL_WORDS | NAN_WORDS
    return words - set(type_.symbols)
