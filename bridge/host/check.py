"""Trying a configuration's connections. Nothing is created, and no data moves."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from functools import partial
from typing import Any

from bridge.config import Configured, Setup
from bridge.host.emitting import EventFilter
from bridge.host.worker import reason_of
from bridge.kafka import Cluster, ExternalRegistry
from bridge.plugin import Context, Emitter, Plugin, Publisher, Stop, calling, open_or_close
from bridge.streams import version_order

IN_PART = "tried only in part, since its stream is not defined in this configuration"
"""A remark, and not a failure."""


def try_connections(setup: Setup) -> Iterator[tuple[str, str | None]]:
    """Each thing that was tried, with why it failed, IN_PART or None. All are tried at once, for a bounded time."""
    config, stopping = setup.config, threading.Event()
    timeout = config.timeouts.kafka.total_seconds()
    checks: dict[str, Callable[[], object]] = {}
    if "bootstrap.servers" in config.kafka:
        checks["kafka"] = lambda: (cluster := Cluster(config.kafka, config.namespace, timeout)).describe(
            cluster.own_topic("registry")
        )
    if config.registry:
        checks["registry"] = lambda: ExternalRegistry(config.registry).schema(1)
    for one in setup.configured:
        checks[f"{one.kind}s.{one.name}"] = partial(_try_plugin, setup, one, config.kafka, stopping)
    outcomes = {label: _started(check) for label, check in checks.items()}
    deadline = time.monotonic() + 2 * timeout
    for label, outcome in outcomes.items():
        try:
            yield label, outcome.result(max(0, deadline - time.monotonic()))
        except TimeoutError:
            yield label, f"no answer within {2 * timeout:g} s"
    stopping.set()


def _started(check: Callable[[], object]) -> Future[str | None]:
    outcome: Future[str | None] = Future()

    def run() -> None:
        try:
            outcome.set_result(IN_PART if check() is IN_PART else None)
        except BaseException as error:
            outcome.set_result(reason_of(error))

    threading.Thread(target=run, daemon=True).start()
    return outcome


def _try_plugin(
    setup: Setup, configured: Configured, kafka: Mapping[str, Any], stopping: threading.Event
) -> str | None:
    context = Context(configured.name, stopping, kafka=kafka, namespace=setup.config.namespace)
    plugin = configured.plugin(configured.config, context)
    for role, method in ((Emitter, "emit"), (Publisher, "read")):
        if isinstance(plugin, role) and getattr(type(plugin), method) is getattr(role, method):
            raise Stop(f"{type(plugin).__name__} must define {method}()")
    if known := [one for one in setup.definitions if configured.stream in (one.name, one.id)]:
        chosen = EventFilter(max(known, key=version_order), configured.emitting.keys, configured.emitting.columns)
        plugin.stream = chosen.stream
    try:
        with calling(plugin) as run:
            if type(plugin).check is not Plugin.check:
                run(plugin.check())
                return None
            open_or_close(plugin, run)
            try:
                run(plugin.close())
            except Exception as error:
                raise Stop(f"close() failed: {reason_of(error)}") from None
    except AttributeError as error:
        # A stream that is defined elsewhere is not known here, which is no fault of the plugin.
        if (error.obj, error.name) != (plugin, "stream"):
            raise
        return IN_PART
    return None
