"""Lets Python 3.6 load the stand-ins, which use two features of 3.7."""

import ast
import os
import types
from importlib.machinery import SourceFileLoader
from typing import Any

from brine_host import layout

STAND_INS = os.path.join(os.path.dirname(layout.HOST), "salt") + "/"


class _WithoutAnnotations(ast.NodeTransformer):
    """Does the work of `from __future__ import annotations`."""

    def visit(self, node: Any) -> Any:
        if isinstance(node, ast.ImportFrom) and node.module == "__future__":
            return None
        for field in ("annotation", "returns"):
            if getattr(node, field, None):
                setattr(node, field, ast.copy_location(ast.Name("object", ast.Load()), node))
        return self.generic_visit(node)


class _AsksItsGetattr(types.ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return vars(self)["__getattr__"](name)


def install() -> None:
    to_code: Any = SourceFileLoader.source_to_code
    execute = SourceFileLoader.exec_module

    def source_to_code(self: SourceFileLoader, data: Any, path: str, **options: Any) -> Any:
        if path.startswith(STAND_INS):
            data = _WithoutAnnotations().visit(ast.parse(data, path))
        return to_code(self, data, path, **options)

    def exec_module(self: SourceFileLoader, module: types.ModuleType) -> None:
        execute(self, module)
        if self.path.startswith(STAND_INS) and "__getattr__" in vars(module):
            module.__class__ = _AsksItsGetattr

    loader: Any = SourceFileLoader
    loader.source_to_code, loader.exec_module = source_to_code, exec_module
