"""Subscribers and viewers on the network, whichever protocol carries their messages."""

from bridge.server.live.commands import Command, SubscriptionContext, SubscriptionQuery, Wanted
from bridge.server.live.dispatcher import Sleeper
from bridge.server.live.subscription import LocalSubscription
from bridge.server.live.view_scheduler import send_all
from bridge.server.live.viewer import DEFAULT_INTERVAL_MS, MAX_INTERVAL_MS, MIN_INTERVAL_MS, Viewer
