"""Passing a batch on to the ticker and stream agents that want it. The collector's lock must be held."""

from collections.abc import Container, Iterable, Sequence
from functools import cache
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from bridge.cache.event import ALL, Event, EventBlock, Render, removal
from bridge.cache.hub.hub import Hub
from bridge.cache.hub.stream_agent import StreamAgent
from bridge.cache.hub.ticker_agent import TickerAgent
from bridge.cache.store import ABSENT, TailStore, pick
from bridge.streams import Events, Int64s, Key


def among(keys: Sequence[Key], chosen: Container[Key]) -> NDArray[np.bool_]:
    return np.fromiter(map(chosen.__contains__, keys), bool, len(keys))


def watched_positions(hub: Hub, keys: Sequence[Key]) -> Int64s:
    return np.arange(len(keys)) if ALL in hub.watchers else np.flatnonzero(among(keys, hub.watchers))


def offer_to_streams(hub: Hub, events: Events, keys: Sequence[Key]) -> None:
    watched = watched_positions(hub, keys)
    if len(watched) == 0:
        return
    events = events if len(watched) == len(keys) else events.take(watched)
    block = EventBlock(hub.definition, events, hub.with_arrival)
    flags = events.flags_or_zeros().tolist()
    keys, of_all = pick(keys, watched), hub.watchers.get(ALL, {})
    made: dict[Render, list[Event]] = {}
    for agent in of_all:
        if type(agent) is StreamAgent:
            if (render := agent._options.render) not in made:
                made[render] = block.events(keys, flags, render)
            agent._offer(made[render] if agent._filter is None else [*compress(made[render], map(agent._filter, keys))])
    for at, key in _named(hub, keys):
        for agent in hub.watchers[key]:
            if type(agent) is StreamAgent and agent not in of_all:
                agent._offer([block.event(at, key, flags[at], agent._options.render)])


def _named(hub: Hub, keys: Sequence[Key]) -> Iterable[tuple[int, Key]]:
    """Those that some agent has subscribed to by name, with their positions."""
    return compress(enumerate(keys), map(hub.watchers.__contains__, keys))


def offer_to_tickers(hub: Hub, keys: list[Key], before: Int64s, after: Int64s) -> None:
    changed = before != after
    both = np.flatnonzero(changed & (before != ABSENT) & (after != ABSENT))
    if len(both):
        changed[both] = ~hub.store.heap.same_rows(before[both], after[both])
    changed_keys = dict.fromkeys(pick(keys, np.flatnonzero(changed)))
    if hub.rules is not None:
        hub.unannounced.update(changed_keys)
        notify_committed(hub)
    elif changed_keys:
        notify_tickers(hub, list(changed_keys))


def notify_committed(hub: Hub) -> None:
    states = hub.rules.states if hub.rules else {}
    unannounced = hub.unannounced
    hub.unannounced = {key: None for key in unannounced if key in states and states[key].busy}
    if len(unannounced) > len(hub.unannounced):
        notify_tickers(hub, [key for key in unannounced if key not in hub.unannounced])


def notify_tickers(hub: Hub, keys: list[Key]) -> None:
    """Tell ticker agents what these keys are now."""
    rows = hub.store.latest(hub.store.keys.find(keys))
    # A wildcard's rows are read when they are pulled, unless a tail may have moved on by then.
    is_read = (rows != ABSENT) & (isinstance(hub.store, TailStore) or among(keys, hub.watchers))
    removals = {key: removal(key, None) for key in pick(keys, np.flatnonzero(rows == ABSENT))}
    read_keys, of_all = pick(keys, np.flatnonzero(is_read)), hub.watchers.get(ALL, {})
    block = EventBlock(hub.definition, hub.store.heap.take(rows[is_read])) if read_keys else None

    @cache
    def news_for(render: Render) -> dict[Key, Event | None]:
        events = block.events(read_keys, [0] * len(read_keys), render) if block else []
        return dict.fromkeys(keys) | removals | dict(zip(read_keys, events, strict=True))

    for agent in of_all:
        if type(agent) is TickerAgent:
            news = news_for(agent._options.render)
            agent._offer(news if agent._filter is None else dict(compress(news.items(), map(agent._filter, news))))
    for key in filter(hub.watchers.__contains__, keys):
        for agent in hub.watchers[key]:
            if type(agent) is TickerAgent and agent not in of_all:
                agent._offer_one(key, news_for(agent._options.render)[key])
