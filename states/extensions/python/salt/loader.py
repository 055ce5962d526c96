"""The two tables of Salt's loader that external pillars ask for."""

import functools
from typing import Any, Callable, Dict, Mapping, Optional

from salt import template
from salt._support import call, text_of

_RENDERERS = ("jinja", "tera", "yaml", "json", "py", "age", "gpg")


def matchers(opts: Mapping[str, Any]) -> Dict[str, Callable[..., Any]]:
    """Matches compound targets against the `id`, `grains` and `pillar` in `opts`."""

    def match(tgt: str, opts: Mapping[str, Any] = opts, minion_id: Optional[str] = None) -> Any:
        minion_id = minion_id or opts.get("minion_id") or opts.get("id")
        return call("match.compound", tgt, minion_id=minion_id, grains=opts.get("grains"), pillar=opts.get("pillar"))

    return {"compound_match.match": match}


def render(opts: Mapping[str, Any], functions: Any, *args: Any, **kwargs: Any) -> Dict[str, Callable[..., Any]]:
    """Brine's renderers by name."""

    def run(name: str, source: Any, saltenv: Optional[str] = "base", sls: str = "", **variables: Any) -> Any:
        return template.compile_template_str(text_of(source), None, name, saltenv=saltenv, **variables)

    return {name: functools.partial(run, name) for name in _RENDERERS}
