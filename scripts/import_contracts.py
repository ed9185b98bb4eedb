"""The rules for imports that import-linter has no contract of its own for. pyproject.toml turns them on."""

import ast
import importlib
import importlib.util
from pathlib import Path

from grimp import ImportGraph
from importlinter import Contract, ContractCheck, output


class _Listed(Contract):
    def faults(self, graph: ImportGraph) -> list[str]:
        raise NotImplementedError

    def check(self, graph: ImportGraph, verbose: bool) -> ContractCheck:
        faults = sorted(self.faults(graph))
        return ContractCheck(kept=not faults, metadata={"faults": faults})

    def render_broken_contract(self, check: ContractCheck) -> None:
        for fault in check.metadata["faults"]:
            output.print_error(fault)


class Doors(_Listed):
    """From outside a folder, only its `__init__.py` may be imported."""

    def faults(self, graph: ImportGraph) -> list[str]:
        return [
            f"{importer} imports {module}; import from {folder} instead"
            for module in graph.modules
            for importer in graph.find_modules_that_directly_import(module)
            if "." in (folder := module.rpartition(".")[0]) and not f"{importer}.".startswith(f"{folder}.")
        ]


class PublicNames(_Listed):
    """The built-in plugins take from `bridge` only what a module lists in `__all__`."""

    def faults(self, graph: ImportGraph) -> list[str]:
        return [
            f"{module} imports {node.module}.{one.name}, which is not public"
            for module in graph.find_descendants("kbridge_plugins") | {"kbridge_plugins"}
            for node in ast.walk(ast.parse(Path(importlib.util.find_spec(module).origin).read_bytes()))
            if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] == "bridge"
            for one in node.names
            if one.name not in getattr(importlib.import_module(node.module), "__all__", ())
        ]
