"""Collectors: streams held in memory, queried, and followed live. A plain library that needs no Kafka."""

from bridge.cache.collector import Collector
from bridge.cache.event import ALL, Event
from bridge.cache.examine import ListSink, Sink
from bridge.cache.filters import HashStriper, KeyFilter, RangeStriper, Striper
from bridge.cache.history_model import HistoryModel
from bridge.cache.hub.agent import Agent
from bridge.cache.hub.distributor import Demand, Distributor
from bridge.cache.hub.limits import Limits
from bridge.cache.queries import Page
from bridge.streams.events import Flag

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
