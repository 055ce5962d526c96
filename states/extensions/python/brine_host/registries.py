"""`__salt__`, `__states__`, `__utils__` and `__serializers__`, and the loader that hands them to modules."""

import importlib
import os
from typing import Any, Callable, Dict, Iterator, MutableMapping

from brine_host import bridge, calls, layout
from brine_host.data import CONTEXT, GRAINS, OPTS, PILLAR
from brine_host.loader import UTILS, Functions, Loader

Function = Callable[..., Any]


class Registry(MutableMapping[str, Function]):
    """Functions by `module.function`, each looked for when it is asked for."""

    def __init__(self) -> None:
        self._assigned: Functions = {}

    def _find(self, name: str) -> Function:
        raise KeyError(name)

    def _names(self) -> Iterator[str]:
        return iter(())

    def __getitem__(self, name: str) -> Function:
        if not isinstance(name, str) or "." not in name:
            raise KeyError(name)
        return self._assigned.get(name) or self._find(name)

    def __setitem__(self, name: str, function: Function) -> None:
        self._assigned[name] = function

    def __delitem__(self, name: str) -> None:
        del self._assigned[name]

    def __iter__(self) -> Iterator[str]:
        return iter(sorted({*self._names(), *self._assigned}))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __bool__(self) -> bool:
        return True

    def __getattr__(self, module: str) -> "_Module":
        if module.startswith("_"):
            raise AttributeError(module)
        return _Module(self, module)


class _Module:
    """The `cmd` of `__salt__.cmd.run`."""

    def __init__(self, registry: Registry, name: str) -> None:
        self._registry, self._name = registry, name

    def __getattr__(self, function: str) -> Function:
        try:
            return self._registry[f"{self._name}.{function}"]
        except KeyError as error:
            raise AttributeError(str(error)) from None


class Unavailable(KeyError):
    """Prints its reason as text, which a plain `KeyError` would quote."""

    def __str__(self) -> str:
        return str(self.args[0])


class Known(Registry):
    """Brine says where each function is. One in the tree's Python is called directly, so any object can be passed."""

    def __init__(self, kind: str, lister: str) -> None:
        super().__init__()
        self._kind, self._lister = kind, lister
        self.found: Functions = {}

    def _names(self) -> Iterator[str]:
        yield from calls.call("function", self._lister, (), {}, builtin=True)

    def _find(self, name: str) -> Function:
        if name in self.found:
            return self.found[name]
        answer = bridge.ask("find_" + self._kind, function=name, in_salt=layout.has_installed_salt())
        if answer is True:
            function = self._remote(name)
        elif "file" in answer:
            module = LOADER.load(answer["file"])
            if module.declined:
                raise Unavailable(f"{answer['file']} is not loaded: {module.declined}")
            function = module.functions[name.partition(".")[2]]
        else:
            raise Unavailable(answer["missing"])
        # A module that is still loading may yet take the name.
        if not LOADER.loading:
            self.found[name] = function
        return function

    def _remote(self, name: str) -> Function:
        def remote(*args: Any, **kwargs: Any) -> Any:
            return calls.call(self._kind, name, args, kwargs)

        remote.__name__ = name.partition(".")[2]
        return remote


class Runners(Registry):
    """The `__salt__` of a runner. Whether there is one with a name shows when it is called."""

    def _find(self, name: str) -> Function:
        return lambda *args, **kwargs: calls.runner(name, args, kwargs)


class StandIns(Registry):
    """The functions of the modules in one of the `salt` packages."""

    def __init__(self, package: str) -> None:
        super().__init__()
        self._package = package

    def _find(self, name: str) -> Function:
        module, _, function = name.partition(".")
        try:
            found: Function = getattr(importlib.import_module(f"{self._package}.{module}"), function)
        except (ImportError, AttributeError):
            raise Unavailable(f"`{name}` is not available") from None
        return found


class Utilities(StandIns):
    """The tree's `_utils` come before the stand-ins."""

    def _files(self) -> Dict[str, str]:
        names = sorted(os.listdir(UTILS)) if os.path.isdir(UTILS) else []
        files = {name.partition(".")[0]: name if name.endswith(".py") else name + "/__init__.py" for name in names}
        return {
            stem: "_utils/" + file
            for stem, file in files.items()
            if not stem.startswith("_") and os.path.isfile(os.path.join(UTILS, file))
        }

    def _names(self) -> Iterator[str]:
        for module in map(LOADER.load, self._files().values()):
            yield from (f"{name}.{function}" for name in module.names for function in module.functions)

    def _find(self, name: str) -> Function:
        wanted, _, function = name.partition(".")
        for stem, file in self._files().items():
            if file not in LOADER.loading and (stem == wanted or _spells_virtual_name(file, wanted)):
                module = LOADER.load(file)
                if wanted in module.names and function in module.functions:
                    return module.functions[function]
        return super()._find(name)


def _spells_virtual_name(file: str, name: str) -> bool:
    with open(os.path.join(layout.TREE, file), encoding="utf-8", errors="replace") as opened:
        source = opened.read()
    return "__virtual" in source and (f'"{name}"' in source or f"'{name}'" in source)


FUNCTIONS = Known("function", "sys.list_functions")
STATES = Known("state", "sys.list_state_functions")
LOADER = Loader(
    {
        "__salt__": FUNCTIONS,
        "__states__": STATES,
        "__utils__": Utilities("salt.utils"),
        "__serializers__": StandIns("salt.serializers"),
        "__grains__": GRAINS,
        "__pillar__": PILLAR,
        "__opts__": OPTS,
        "__context__": CONTEXT,
        "__proxy__": {},
        "__running__": {},
        "__lowstate__": [],
    },
    {"__salt__": Runners()},
)
