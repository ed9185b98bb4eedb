"""The Python client, blocking and asyncio, and its publishers. It imports neither the server nor Kafka's client."""

from bridge.client.clients import AsyncClient, Client
from bridge.client.live.subscription_state import Update
from bridge.client.live.subscriptions import AsyncSubscription, Subscription
from bridge.client.live.tables import AsyncLiveTable, Frame, LiveTable
from bridge.client.publishing.failures import Failure, Undelivered
from bridge.client.publishing.publishers import DataPublisher, TablePublisher
from bridge.client.publishing.sqlite_store import SQLiteStore
from bridge.client.publishing.store import Batch, Event, EventStore, MemoryStore
from bridge.client.results import Receipt, Result

__all__ = [
    "AsyncClient",
    "AsyncLiveTable",
    "AsyncSubscription",
    "Batch",
    "Client",
    "DataPublisher",
    "Event",
    "EventStore",
    "Failure",
    "Frame",
    "LiveTable",
    "MemoryStore",
    "Receipt",
    "Result",
    "SQLiteStore",
    "Subscription",
    "TablePublisher",
    "Undelivered",
    "Update",
]
