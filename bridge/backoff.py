"""How long to wait before trying again. The caller does the waiting, so threads and asyncio share this."""

import random


class Backoff:
    """Delays in seconds that double from `first` to `longest`."""

    def __init__(self, first: float, longest: float) -> None:
        self._first = self._next = first
        self._longest = longest

    def next_delay(self) -> float:
        """Shortened by up to a half, at random, so that those who failed together do not come back together."""
        delay, self._next = self._next, min(2 * self._next, self._longest)
        return delay * random.uniform(0.5, 1)

    def reset(self) -> None:
        self._next = self._first
