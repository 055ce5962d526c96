"""The two tables of Salt's loader that external pillars ask for."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

from salt import template
from salt._support import call, text_of

_RENDERERS = ("jinja", "tera", "yaml", "json", "py", "age", "gpg")


def matchers(opts: Mapping[str, Any]) -> dict[str, Callable[..., Any]]:
    """Matches compound targets against the `id`, `grains` and `pillar` in `opts`."""

    def match(tgt: str, opts: Mapping[str, Any] = opts, minion_id: str | None = None) -> Any:
        minion_id = minion_id or opts.get("minion_id") or opts.get("id")
        return call("match.compound", tgt, minion_id=minion_id, grains=opts.get("grains"), pillar=opts.get("pillar"))

    return {"compound_match.match": match}


def render(opts: Mapping[str, Any], functions: Any, *args: Any, **kwargs: Any) -> dict[str, Callable[..., Any]]:
    """Brine's renderers by name."""

    def run(name: str, source: Any, saltenv: str | None = "base", sls: str = "", **variables: Any) -> Any:
        return template.compile_template_str(text_of(source), None, name, saltenv=saltenv, **variables)

    return {name: functools.partial(run, name) for name in _RENDERERS}
