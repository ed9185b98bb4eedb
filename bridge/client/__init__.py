"""The Python client, blocking and asyncio, and its publishers. It imports neither the server nor Kafka's client."""

from bridge.client.calls import ClientRequest, stream_path
from bridge.client.clients import AsyncClient, Client
from bridge.client.live import AsyncLiveTable, AsyncSubscription, Frame, LiveTable, Subscription, Update
from bridge.client.publishing import (
    Batch, DataPublisher, Event, EventStore, Failure, MemoryStore, SQLiteStore, TablePublisher, Undelivered,
)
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
