"""Subscriptions and live tables, over WebSockets that reconnect by themselves."""

from bridge.client.live.subscriptions import (
    AsyncSubscription, SubscribeOptions, Subscription, SubscriptionState, Update,
)
from bridge.client.live.tables import AsyncLiveTable, Frame, LiveTable, ViewOptions, ViewState
