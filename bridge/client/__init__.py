"""The Python client, blocking and asyncio. It imports neither the server nor Kafka's client."""

from bridge.client._clients import AsyncClient, Client
from bridge.client._following import Update
from bridge.client._results import Receipt, Result
from bridge.client._subscriptions import AsyncSubscription, Subscription

__all__ = ["AsyncClient", "AsyncSubscription", "Client", "Receipt", "Result", "Subscription", "Update"]
