"""`__grains__`, `__pillar__`, `__opts__` and `__context__`."""

import copy
from typing import Any, Dict, Iterator, MutableMapping

from brine_host import bridge


class Data(MutableMapping[Any, Any]):
    """Fetched when first read, so that a function that needs no pillar has none rendered, and again once it changes."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._epoch = -1
        self._value: Dict[Any, Any] = {}

    def value(self) -> Dict[Any, Any]:
        # A fork cannot ask, and makes do with what its parent has read.
        if self._epoch != bridge.epoch and not (self._epoch >= 0 and bridge.is_fork()):
            fresh = bridge.ask("data", name=self._name)
            self._epoch = bridge.epoch
            if fresh is not None:
                self._replace(fresh)
        return self._value

    def _replace(self, fresh: Dict[Any, Any]) -> None:
        self._value = fresh

    def __getitem__(self, key: Any) -> Any:
        return self.value()[key]

    def __setitem__(self, key: Any, item: Any) -> None:
        self.value()[key] = item

    def __delitem__(self, key: Any) -> None:
        del self.value()[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.value())

    def __len__(self) -> int:
        return len(self.value())

    def __repr__(self) -> str:
        return repr(self.value())

    def __copy__(self) -> Dict[Any, Any]:
        return dict(self)

    def __deepcopy__(self, memo: Dict[int, Any]) -> Dict[Any, Any]:
        return copy.deepcopy(dict(self), memo)

    copy = __copy__


class Options(Data):
    """Salt's options also hold the grains and the pillar. `test` is the request's, or what a module has made it."""

    @property
    def test(self) -> Any:
        return self._value.get("test", False)

    @test.setter
    def test(self, test: Any) -> None:
        self._value["test"] = test

    def _replace(self, fresh: Dict[Any, Any]) -> None:
        self._value = {**fresh, "test": self.test}

    def __getitem__(self, key: Any) -> Any:
        if key in ("grains", "pillar"):
            return (GRAINS if key == "grains" else PILLAR).value()
        return super().__getitem__(key)

    def __iter__(self) -> Iterator[Any]:
        return iter({**self.value(), "grains": None, "pillar": None})

    def __len__(self) -> int:
        return sum(1 for _ in self)


GRAINS, PILLAR, OPTS = Data("grains"), Data("pillar"), Options("opts")
CONTEXT: Dict[str, Any] = {}
