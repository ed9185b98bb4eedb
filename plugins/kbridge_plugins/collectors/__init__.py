"""The built-in collectors: the three contracts, and bars."""

from kbridge_plugins.collectors.bars import Bars
from kbridge_plugins.collectors.contracts import History, Stream, Ticker
