"""Loads a tree's modules as Salt does."""

import functools
import importlib
import importlib.util
import os
import sys
import types
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from typing import Any, Callable, Dict, List, Optional, Sequence, Set

from brine_host import guard, layout

PACKAGE = "brine_tree"
UTILS = os.path.join(layout.TREE, "_utils")

Functions = Dict[str, Callable[..., Any]]


class Module:
    """A file, once loaded. `declined` is why its `__virtual__` does not want it here."""

    def __init__(self, module: types.ModuleType, stem: str) -> None:
        self.names = [stem]
        self.declined: Optional[str] = None
        self.functions: Functions = {}
        self.is_initialised = False
        if hasattr(module, "__virtual__"):
            answer = module.__virtual__()
            answer, reason = (answer + (None,))[:2] if isinstance(answer, tuple) else (answer, None)
            if not answer:
                self.declined = str(reason or f"its `__virtual__` returned {answer}")
                return
            self.names = [answer if isinstance(answer, str) else getattr(module, "__virtualname__", stem)]
        self.names += getattr(module, "__virtual_aliases__", ())
        aliases = getattr(module, "__func_alias__", {})
        for name in getattr(module, "__load__", None) or dir(module):
            if not name.startswith("_") and _is_own_function(getattr(module, name)):
                self.functions[aliases.get(name, name)] = getattr(module, name)


def _is_own_function(value: Any) -> bool:
    """Leaves out what the module only imports from a library."""
    if isinstance(value, functools.partial):
        return True
    if not isinstance(getattr(value, "__wrapped__", value), types.FunctionType):
        return False
    home = sys.modules.get(value.__module__)
    return str(value.__module__).startswith(PACKAGE + ".") or getattr(home, value.__name__, None) is not value


class _Preparing(SourceFileLoader):
    """Hands each new module to `prepare` before its code runs."""

    def __init__(self, plain: SourceFileLoader, prepare: Callable[[types.ModuleType], None]) -> None:
        super().__init__(plain.name, plain.path)
        self._prepare = prepare

    def exec_module(self, module: types.ModuleType) -> None:
        self._prepare(module)
        super().exec_module(module)


class Loader:
    """`shared` are the names that every module finds among its globals. `of_runners` replace them in a runner."""

    def __init__(self, shared: Dict[str, Any], of_runners: Dict[str, Any]) -> None:
        self.shared = shared
        self._of_runners = of_runners
        self._loaded: Dict[str, Module] = {}
        self._globals: List[Dict[str, Any]] = []
        self.loading: Set[str] = set()
        sys.path.append(UTILS)
        sys.meta_path.insert(0, self)

    def find_spec(
        self, name: str, path: Optional[Sequence[str]], target: Optional[types.ModuleType] = None
    ) -> Optional[ModuleSpec]:
        """Gives the shared names to a module that another imports, as in `from .node import roles`."""
        spec = PathFinder.find_spec(name, path) if name.startswith(PACKAGE + ".") else None
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Preparing(spec.loader, self._adopt)
        return spec

    def _give_names(self, module: types.ModuleType) -> None:
        vars(module).update(self.shared)
        if module.__name__.startswith(PACKAGE + "._runners."):
            vars(module).update(self._of_runners)

    def _adopt(self, module: types.ModuleType) -> None:
        self._give_names(module)
        self._globals.append(vars(module))

    def share(self, names: Dict[str, Any]) -> None:
        self.shared.update(names)
        for module_globals in self._globals:
            module_globals.update(names)

    def forget(self) -> None:
        """Makes each module load again, and find packages that have been installed since."""
        import site

        self._loaded.clear()
        for folder in getattr(site, "getsitepackages", list)():
            if os.path.isdir(folder):
                site.addsitedir(folder)
        sys.path_importer_cache.clear()
        importlib.invalidate_caches()

    def load(self, file: str) -> Module:
        """`file` is a path in the tree. One that fails or declines is tried again when it is next asked for."""
        if file in self._loaded:
            return self._loaded[file]
        guard.require()
        folder, _, rest = file.partition("/")
        stem = rest.partition("/")[0] if "/" in rest else rest[: -len(".py")]
        name = f"{_package(folder)}.{stem}"
        spec = importlib.util.spec_from_file_location(name, os.path.join(layout.TREE, file))
        if spec is None or spec.loader is None:
            raise ImportError(f"{file} is not a Python module")
        module = importlib.util.module_from_spec(spec)
        self._give_names(module)
        sys.modules[name] = module
        # Salt lets a module import its neighbours while it loads.
        neighbours = os.path.join(layout.TREE, folder)
        sys.path.append(neighbours)
        self.loading.add(file)
        try:
            spec.loader.exec_module(module)
            # Modules assign these themselves, for the sake of linters and of their own tests.
            defaults = vars(module).get("__opts__")
            if isinstance(defaults, dict):
                self.shared["__opts__"].update({**defaults, **self.shared["__opts__"].value()})
            self._give_names(module)
            if isinstance(vars(module).get("__init__"), types.FunctionType):
                vars(module)["__init__"](self.shared["__opts__"])
            loaded = Module(module, stem)
        except BaseException:
            sys.modules.pop(name, None)
            raise
        finally:
            self.loading.discard(file)
            if neighbours in sys.path:
                del sys.path[len(sys.path) - 1 - sys.path[::-1].index(neighbours)]
        if loaded.declined is None:
            self._loaded[file] = loaded
            self._globals.append(vars(module))
        return loaded


def _package(folder: str) -> str:
    """The package of a folder's modules, so that `from . import neighbour` works."""
    name = f"{PACKAGE}.{folder}"
    for package, path in [(PACKAGE, layout.TREE), (name, os.path.join(layout.TREE, folder))]:
        if package not in sys.modules:
            sys.modules[package] = types.ModuleType(package)
            sys.modules[package].__path__ = [path]
    return name
