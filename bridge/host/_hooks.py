"""Finding plugins. Hooks only register classes; data flows through their methods."""

from collections.abc import Callable, Iterable, Mapping
from importlib.metadata import entry_points
from typing import Literal, NamedTuple

import pluggy

from bridge._documents import did_you_mean
from bridge.errors import ConfigError
from bridge.host._roles import CollectorPlugin, Emitter, Plugin, Publisher

Kind = Literal["publisher", "collector", "emitter"]
ROLES: dict[Kind, type[Plugin]] = {"publisher": Publisher, "collector": CollectorPlugin, "emitter": Emitter}

hookimpl = pluggy.HookimplMarker("kbridge")
_hookspec = pluggy.HookspecMarker("kbridge")


class Hooks:
    @_hookspec
    def bridge_publishers(self) -> Mapping[str, type[Publisher]]:  # type: ignore[empty-body]
        """Publisher classes by the name that a configuration uses."""

    @_hookspec
    def bridge_collectors(self) -> Mapping[str, type[CollectorPlugin]]:  # type: ignore[empty-body]
        """Collector classes by the name that a configuration uses."""

    @_hookspec
    def bridge_emitters(self) -> Mapping[str, type[Emitter]]:  # type: ignore[empty-body]
        """Emitter classes by the name that a configuration uses."""


class Found(NamedTuple):
    kind: Kind
    name: str
    plugin: type[Plugin]
    source: str


class Plugins:
    """All modules under the entry point group `kbridge`. One that is broken is noted, and harms no other."""

    def __init__(self, extra_modules: Iterable[object] = ()) -> None:
        self.found: list[Found] = []
        self.broken: dict[str, str] = {}
        loaders: list[tuple[str, Callable[..., object]]] = [
            (point.value, point.load) for point in entry_points(group="kbridge")
        ]
        loaders += [(getattr(one, "__name__", repr(one)), lambda one=one: one) for one in extra_modules]
        for source, load in loaders:
            try:
                self.found += _register(source, load())
            except Exception as error:
                self.broken[source] = f"{type(error).__name__}: {error}"

    def get(self, kind: Kind, name: str) -> type[Plugin]:
        of_kind = [one for one in self.found if one.kind == kind]
        matches = [one for one in of_kind if one.name == name]
        if len(matches) > 1:
            raise ConfigError(f"the {kind} {name!r} comes from both {matches[0].source} and {matches[1].source}")
        if not matches:
            names = sorted(one.name for one in of_kind)
            broken = "".join(f". {source} failed to load: {error}" for source, error in self.broken.items())
            raise ConfigError(
                f"there is no {kind} {name!r}{did_you_mean(name, names)}; there are {', '.join(names)}{broken}"
            )
        return matches[0].plugin


def _register(source: str, module: object) -> list[Found]:
    manager = pluggy.PluginManager("kbridge")
    manager.add_hookspecs(Hooks)
    manager.register(module, source)
    manager.check_pending()
    found = [
        Found(kind, name, plugin, source)
        for kind in ROLES
        for classes in getattr(manager.hook, f"bridge_{kind}s")()
        for name, plugin in classes.items()
    ]
    if not found:
        raise TypeError("it registers nothing; point the entry point at a module with @hookimpl functions")
    for one in found:
        if not (isinstance(one.plugin, type) and issubclass(one.plugin, ROLES[one.kind])):
            raise TypeError(f"the {one.kind} {one.name!r} is not a subclass of {ROLES[one.kind].__name__}")
    return found
