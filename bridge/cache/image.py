"""What a collector holds, as plain data that another collector of the same definition can start from.

An image knows nothing of slots, dead rows or subscribers, so its stored form outlives changes to the stores.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from bridge.cache.collector import Collector
from bridge.cache.hub import HistoryRules, Hub, KeyState
from bridge.cache.store import NEVER_CUT, Heap, PointStore, TailStore, expand_runs
from bridge.streams import Events, Int64s, Key, as_integers

_LISTING = ("frontier", "depth", "snip", "has_listings", "in_listing", "listed_at", "in_transaction")


@dataclass(frozen=True)
class Image:
    rows: Iterator[pa.RecordBatch]
    """The live rows in order of arrival, each with `_sequence` and perhaps `_arrival`. To be read once."""
    keys: list[Key]
    by_key: dict[str, Int64s]
    """For each key: `arrived`, how many rows it has (`length`), and in a history its `cut`."""
    points: Int64s
    """The numbers of each key's rows, key after key, and within a key by time."""
    listings: dict[Key, dict[str, Any]]
    """Of a history: where the keys' listings and transactions stand."""
    former_cuts: dict[Key, int]
    totals: dict[str, Any]


def freeze(collector: Collector) -> Callable[[], Image]:
    """Copies only indexes, since rows never change. The function returned does the rest, on any thread."""
    hub = collector._hub
    store = hub.store
    with hub.lock:
        heap = store.heap.frozen()
        key_at, free = list(store.keys.key_at), list(store.keys._free)
        by_slot = {name: column.copy() for name, column in store.by_slot.items()}
        totals: dict[str, Any] = {"received": hub.received, "has_evicted": store.has_evicted}
        tail = store.rows() if isinstance(store, TailStore) else None
        runs, former_cuts, listings = None, {}, {}
        if hub.rules is not None:
            runs, former_cuts = hub.rules.store.rows.copy(), dict(hub.rules.store._former_cuts)
            totals["cut_of_forgotten_keys"] = hub.rules.store._cut_of_forgotten_keys
            listings = {
                key: {name: getattr(state, name) for name in _LISTING}
                for key, state in hub.rules.states.items()
                if state.stores_all and (state.has_listings or state.in_transaction or state.snip is not None)
            }

    def build_image() -> Image:
        slots = np.delete(np.arange(len(key_at)), free)
        if not hub.stores_every_key:
            # The others are held for a subscriber, and only since it came.
            slots = slots[np.array([hub.stores_all(key_at[slot]) for slot in slots.tolist()], bool)]
        by_key = {name: column[slots] for name, column in by_slot.items() if name in ("arrived", "length", "cut")}
        if runs is None:
            by_key["length"], points = np.ones(len(slots), np.int64), by_slot["row"][slots]
        else:
            points = runs[expand_runs(by_slot["start"][slots], by_key["length"])]
        is_live = np.zeros(len(heap), bool)
        is_live[points if tail is None else tail] = True
        keys = [key_at[slot] for slot in slots.tolist()]
        return Image(_live(heap, is_live), keys, by_key, is_live.cumsum()[points] - 1, listings, former_cuts, totals)

    return build_image


def _live(heap: Heap, is_live: NDArray[np.bool_]) -> Iterator[pa.RecordBatch]:
    for chunk, start in zip(heap._chunks, heap._starts, strict=False):
        wanted = is_live[start : start + len(chunk)]
        if wanted.any():
            for name, stamps in zip(("_sequence", "_arrival"), heap._stamps, strict=False):
                chunk = chunk.append_column(name, pa.array(stamps[start : start + len(chunk)]))
            yield chunk if wanted.all() else chunk.filter(wanted)


def restore(collector: Collector, image: Image, keeps: Callable[[Int64s], NDArray[np.bool_]]) -> None:
    """Fill a new collector. `keeps` is given rows' sequences, and says which of the rows still exist."""
    hub = collector._hub
    store = hub.store
    with hub.lock:
        is_kept, times = _load_rows(hub, image.rows, keeps)
        survives = is_kept[image.points]
        points = (is_kept.cumsum() - 1)[image.points[survives]]
        lengths = np.diff(np.append(0, survives.cumsum())[image.by_key["length"].cumsum()], prepend=0)
        slots = store.slots_for(image.keys)
        store.by_slot["arrived"][slots] = image.by_key["arrived"]
        hub.received, store.has_evicted = image.totals["received"], image.totals["has_evicted"]
        if hub.rules is None:
            store.by_slot["row"][slots[lengths > 0]] = points
            store.forget(slots[lengths == 0])
        else:
            _load_points(hub.rules.store, image, slots, lengths, points, times)
            _load_listings(hub.rules, image)
        store.heap._bytes_after_rewrite = store.heap.nbytes


def _load_rows(
    hub: Hub, batches: Iterator[pa.RecordBatch], keeps: Callable[[Int64s], NDArray[np.bool_]]
) -> tuple[NDArray[np.bool_], Int64s]:
    """Which of the rows were kept, and in a history the times of those."""
    kept, times, width = [np.zeros(0, bool)], [np.zeros(0, np.int64)], hub.store.heap.width
    for batch in batches:
        kept.append(keeps(batch.column(width).to_numpy()))
        batch = batch if kept[-1].all() else batch.filter(kept[-1])
        stamps = (column.to_numpy() for column in batch.columns[width:])
        hub.store.heap.append(Events(batch.select(range(width)), None, *stamps))
        if hub.rules is not None:
            times.append(as_integers(batch.column(hub.definition.time)).to_numpy())
    return np.concatenate(kept), np.concatenate(times)


def _load_points(
    store: PointStore, image: Image, slots: Int64s, lengths: Int64s, points: Int64s, times: Int64s
) -> None:
    store.make_room(slots, lengths)
    positions = expand_runs(store.by_slot["start"][slots], lengths)
    store.times[positions], store.rows[positions] = times[points], points
    store.by_slot["length"][slots], store.by_slot["cut"][slots] = lengths, image.by_key["cut"]
    store._points = len(points)
    store._former_cuts.update(image.former_cuts)
    store._cut_of_forgotten_keys = image.totals["cut_of_forgotten_keys"]
    is_blank = (lengths == 0) & (image.by_key["cut"] == NEVER_CUT)
    store.forget(np.setdiff1d(slots[is_blank], store.keys.find(list(image.listings)), assume_unique=True))


def _load_listings(rules: HistoryRules, image: Image) -> None:
    for key, listing in image.listings.items():
        rules.settle(KeyState(key, stores_all=True, **listing))
