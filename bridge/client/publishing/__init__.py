"""Publishers that take rows at once, keep them while no bridge answers, and store each exactly once."""

from bridge.client.publishing.failures import Failure, Undelivered
from bridge.client.publishing.publishers import DataPublisher, TablePublisher
from bridge.client.publishing.sqlite_store import SQLiteStore
from bridge.client.publishing.store import Batch, Event, EventStore, MemoryStore
