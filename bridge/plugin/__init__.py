"""All that a plugin needs. See docs/plugins.md."""

from bridge.documents import Duration
from bridge.plugin.delivery import Delivery, Held, Reject
from bridge.plugin.discovery import hookimpl
from bridge.plugin.inbox import HttpRequest
from bridge.plugin.paths import ConfigPath
from bridge.plugin.roles import Batch, CollectorPlugin, Emitter, PluginConfig, Publisher, Retry, Stop

__all__ = [
    "Batch",
    "CollectorPlugin",
    "ConfigPath",
    "Delivery",
    "Duration",
    "Emitter",
    "Held",
    "HttpRequest",
    "PluginConfig",
    "Publisher",
    "Reject",
    "Retry",
    "Stop",
    "hookimpl",
]
