"""Salt's loaders, with the job's grains and pillar in them."""

# The type checker sees the shims here, and not Salt.
# mypy: disable-error-code="import-not-found, attr-defined"

import itertools
from typing import Any, Callable, Dict, Iterator

import salt.loader
from salt.loader.lazy import LazyLoader

from brine_host import bridge, guard
from brine_host.data import GRAINS, PILLAR
from brine_host.installed import options
from brine_host.registries import FUNCTIONS, Function, Registry

_numbers = itertools.count()


class _Globals(Dict[str, Any]):
    """What a loader gives its modules. It looks here at each use, so they see the job's data as it is now."""

    def __getitem__(self, name: str) -> Any:
        data = {"__grains__": GRAINS, "__pillar__": PILLAR}.get(name)
        return super().__getitem__(name) if data is None else data.value()


class SaltsFunctions(Registry):
    """The `__salt__` of Salt's own modules.

    They expect each other's exact arguments and results, so here Salt's functions come before Brine's. The tree's
    still come first, and Brine has all that concerns the job's data or a master.
    """

    def __init__(self, loader: Callable[[], Any]) -> None:
        super().__init__()
        self._loader = loader
        self.is_salts: Dict[str, bool] = {}

    def _names(self) -> Iterator[str]:
        yield from self._loader()

    def _find(self, name: str) -> Function:
        if name not in self.is_salts:
            self.is_salts[name] = bridge.ask("is_left_to_salt", function=name)
        if self.is_salts[name]:
            found: Function = self._loader()[name]
            if name != "config.get":
                return found
            # To merge, Salt's would read the configuration of a Salt master on this host.
            return lambda *args, **kwargs: (FUNCTIONS[name] if kwargs.get("merge") else found)(*args, **kwargs)
        function = FUNCTIONS[name]

        def call(*args: Any, **kwargs: Any) -> Any:
            # Salt 3008 masks the pillar unless it is told not to. Brine hides secrets in the output instead.
            own = {key: value for key, value in kwargs.items() if key != "unmask" and not key.startswith("__pub_")}
            return function(*args, **own)

        return call if name.startswith("pillar.") else function

    def missing_fun_string(self, name: str) -> str:
        return str(self._loader().missing_fun_string(name))


class Loaders:
    """A module that one of these has refused stays refused, so they are replaced when the host has changed."""

    def __init__(self, folder: str, minion_id: str, data: Dict[str, Any]) -> None:
        guard.writable.add(folder + "/")
        self.options = options.make(folder, minion_id, data)
        self.context: Dict[str, Any] = {}
        self.functions = SaltsFunctions(lambda: self.by_package["modules"])
        # Salt finds a function's module by its name, so two sets of loaders must not share names.
        self._prefix = f"salt.loaded{next(_numbers)}"
        self.utils = salt.loader.utils(self.options, context=self.context, loaded_base_name=self._prefix)
        self.utils.pack = _Globals(self.utils.pack, __salt__=self.functions)
        serializers = salt.loader.serializers(self.options, loaded_base_name=self._prefix)
        # Where Brine limits what may run, every call goes through Brine.
        functions = self.functions if guard.reach == "acts" else FUNCTIONS
        self.by_package = {
            "modules": self._make("modules", "module", functions),
            "states": self._make("states", "states", functions, "__states__", __serializers__=serializers),
            "pillar": self._make("pillar", "pillar", functions, "__ext_pillar__"),
            "beacons": self._make("beacons", "beacons", functions),
            # A template's names resolve as they do in Brine's own templates.
            "renderers": self._make("renderers", "render", FUNCTIONS),
        }

    def _make(self, package: str, tag: str, functions: Registry, own_name: Any = None, **names: Any) -> Any:
        names.update(__salt__=functions, __context__=self.context, __utils__=self.utils)
        loader = LazyLoader(
            salt.loader._module_dirs(self.options, package, tag),
            self.options,
            tag=tag,
            pack=dict(names, __proxy__={}, __file_client__=None),
            pack_self=own_name,
            extra_module_dirs=self.utils.module_dirs,
            loaded_base_name=self._prefix,
        )
        loader.pack = _Globals(loader.pack)
        return loader

    def set_test(self, test: bool) -> None:
        """Each loader has its own options, and passes this one on to a module whenever it calls it."""
        for loader in [*self.by_package.values(), self.utils]:
            loader.opts["test"] = test
