"""Collectors: streams held in memory, queried, and followed live. A plain library that needs no Kafka."""

from bridge.cache._agent import Agent
from bridge.cache._collector import Collector
from bridge.cache._distributor import Demand, Distributor
from bridge.cache._event import ALL, Event
from bridge.cache._examine import ListSink, Sink
from bridge.cache._filters import HashStriper, KeyFilter, RangeStriper, Striper
from bridge.cache._limits import Limits
from bridge.cache._model import HistoryModel
from bridge.cache._queries import Page
from bridge.streams._events import Flag

__all__ = [
    "ALL",
    "Agent",
    "Collector",
    "Demand",
    "Distributor",
    "Event",
    "Flag",
    "HashStriper",
    "HistoryModel",
    "KeyFilter",
    "Limits",
    "ListSink",
    "Page",
    "RangeStriper",
    "Sink",
    "Striper",
]
