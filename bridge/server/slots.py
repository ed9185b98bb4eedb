"""A bound on how many requests may be under way."""

from bridge.errors import Unavailable


class Slots:
    """`with` takes one, or raises at once if none is free. For one event loop."""

    def __init__(self, count: int, when_full: str, error: type[Unavailable] = Unavailable) -> None:
        self._free, self._when_full, self._error = count, when_full, error

    def __enter__(self) -> None:
        if not self._free:
            raise self._error(self._when_full)
        self._free -= 1

    def __exit__(self, *exception: object) -> None:
        self._free += 1
