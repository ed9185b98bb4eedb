"""The inside of a collector: batches go into the store and on to agents, and demand goes back to distributors."""

from bridge.cache.hub.agent import NO_HISTORY, Agent, AgentOptions, Overflow, try_retrieve
from bridge.cache.hub.distributor import Demand, Distributor
from bridge.cache.hub.endpoint import CollectorLock, ErrorHandler, log_error
from bridge.cache.hub.eviction import evict_arrivals_before, evict_points_before
from bridge.cache.hub.fan_out import notify_committed
from bridge.cache.hub.history_agent import HistoryAgent
from bridge.cache.hub.history_rules import HistoryRules, KeyState
from bridge.cache.hub.hub import Hub, Limits
from bridge.cache.hub.intake import process
from bridge.cache.hub.stream_agent import StreamAgent
from bridge.cache.hub.tasks import Result, SerialTasks
from bridge.cache.hub.ticker_agent import TickerAgent
