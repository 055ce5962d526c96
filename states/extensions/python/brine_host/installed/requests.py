"""Answers the requests that are for one of Salt's own modules."""

# The type checker sees the shims here, and not Salt.
# mypy: disable-error-code="import-not-found, attr-defined"

import getpass
import os
from typing import Any, Callable, Dict, List, Optional, Set

import salt.state
import salt.template
import salt.utils.args
import salt.utils.data
import salt.utils.templates
import salt.version
from salt.exceptions import CommandExecutionError, SaltRenderError
from salt.utils.decorators.jinja import JinjaFilter

from brine_host import guard, signatures
from brine_host.bridge import Message
from brine_host.data import CONTEXT, GRAINS, OPTS, PILLAR
from brine_host.installed.loaders import Loaders
from brine_host.registries import FUNCTIONS, STATES


class Salt:
    """The loaders, and what must be known to keep them in step with the job."""

    def __init__(self) -> None:
        self._loaders: Optional[Loaders] = None
        self._made_at: Dict[str, Any] = {}
        self._made_with: Dict[str, Any] = {}
        self._changes_seen = 0
        self._initialised: Set[str] = set()
        self._depth = 0

    def answer(self, request: Message) -> Any:
        host = request["host"]
        # A request that comes while another waits for a callback must leave that one's loaders alone.
        if self._depth == 0:
            self._refresh(host)
        loaders = self._current(host)
        outer = (loaders.by_package["states"].opts["test"], loaders.context.get("runas"))
        loaders.set_test(bool(request["test"]))
        loaders.context["runas"] = host["runas"]
        self._depth += 1
        try:
            return HANDLERS[request["request"]](self, loaders, request)
        finally:
            self._depth -= 1
            CONTEXT["retcode"] = loaders.context.pop("retcode", 0)
            loaders.set_test(outer[0])
            loaders.context["runas"] = outer[1]

    def _refresh(self, host: Dict[str, Any]) -> None:
        if self._loaders is None:
            return
        self._loaders.functions.is_salts.clear()
        # Each of Salt's modules has its own copy of the options, so they cannot be updated.
        has_new_data = any(value != self._made_with[name] for name, value in _job_data().items())
        if has_new_data or host["generation"] != self._made_at["generation"]:
            self._loaders = None
        elif host["changes"] != self._changes_seen:
            # Salt's modules remember packages, users and units here, and know nothing of Brine's changes.
            self._loaders.context.clear()
        self._changes_seen = host["changes"]

    def _current(self, host: Dict[str, Any]) -> Loaders:
        if self._loaders is None:
            self._made_at, self._made_with = host, _job_data()
            self._loaders = Loaders(host["salt_folder"], host["id"], self._made_with)
        return self._loaders

    def describe(self, loaders: Loaders, request: Message) -> Message:
        loader, module = _loader(loaders, request)
        name, host = f"{module}.{request['function']}", request["host"]
        if name not in loader and self._depth == 1 and host["changes"] != self._made_at["changes"]:
            self._loaders = None
            return self.describe(self._current(host), request)
        answer: Message = {"release": salt.version.__version__}
        if name in loader:
            answer.update(parameters=signatures.parameters(loader[name]), reacts=_has(loader, f"{module}.mod_watch"))
        elif module not in loader.loaded_modules and _refusals(loader, module):
            answer["declined"] = "; ".join(_refusals(loader, module))
        return answer

    def function(self, loaders: Loaders, request: Message) -> Any:
        loader, module = _loader(loaders, request)
        result = loader[f"{module}.{request['function']}"](*request["args"], **request["kwargs"])
        # A source such as `file_tree` gives bytes, and counts on Salt's transport to turn them into text.
        return salt.utils.data.decode(result, keep=True) if loader is loaders.by_package["pillar"] else result

    def state(self, loaders: Loaders, request: Message) -> Any:
        loader, module = _loader(loaders, request)
        low = dict(request["kwargs"], state=module, fun=request["function"])
        low.update(__id__=request["id"], __sls__=request["sls"], __env__=request["saltenv"])
        if "changed" in request:
            low["__reqs__"] = {"watch": request["changed"]}
        function = loader[f"{module}.{request['function']}"]
        if module not in self._initialised and _has(loader, f"{module}.mod_init") and loader[f"{module}.mod_init"](low):
            self._initialised.add(module)
        call = salt.utils.args.format_call(function, low, expected_extra_kws=salt.state.STATE_INTERNAL_KEYWORDS)
        outer = loader.inject_globals
        loader.inject_globals = {
            "__low__": low,
            "__env__": request["saltenv"],
            "__running__": {},
            "__lowstate__": [low],
            "__instance_id__": str(os.getpid()),
            "__user__": getpass.getuser(),
        }
        try:
            return function(*call["args"], **call["kwargs"])
        finally:
            loader.inject_globals = outer

    def pipeline(self, loaders: Loaders, request: Message) -> Any:
        """Renders an SLS or a pillar file."""
        pipeline, variables = request["language"], dict(request["variables"])
        renderers = salt.loader.FilterDictWrapper(loaders.by_package["renderers"], ".render")
        for name in [stage.split()[0] for stage in pipeline.split("|") if stage.strip()]:
            if name not in renderers and pipeline not in salt.template.OLD_STYLE_RENDERERS:
                reason = loaders.by_package["renderers"].missing_modules.get(name)
                cause = f": {reason}" if reason else ""
                raise SaltRenderError(f"neither Brine nor Salt has a renderer `{name}` that loads{cause}")
        if "pydsl" in pipeline:
            raise SaltRenderError("the renderer `pydsl` works only inside Salt's own compiler; use `pyobjects` or `py`")
        if "pyobjects" in pipeline:
            loaders.context["pyobjects_states"] = _states_by_module(loaders)
        saltenv, sls = variables.pop("saltenv"), variables.pop("sls")
        first, _, rest = request["source"].partition("\n")
        source = f"#!{pipeline}\n{rest}" if first.startswith("#!") and first[2:3] != "/" else request["source"]
        rendered = salt.template.compile_template(
            ":string:", renderers, pipeline, [], [], saltenv, sls, input_data=source, **variables
        )
        return rendered.read() if hasattr(rendered, "read") else rendered

    def template(self, loaders: Loaders, request: Message) -> Any:
        """Renders a managed file."""
        names = {"salt": FUNCTIONS, "grains": GRAINS.value(), "pillar": PILLAR.value()}
        names["opts"] = dict(loaders.options, test=OPTS.test)
        render = salt.utils.templates.TEMPLATE_REGISTRY[request["language"]]
        rendered = render(request["source"], from_str=True, to_str=True, **dict(names, **request["variables"]))
        if not rendered["result"]:
            raise SaltRenderError(rendered["data"])
        return rendered["data"]

    def filter(self, loaders: Loaders, request: Message) -> Any:
        """Gives the result in a list, which is empty if there is no such filter."""
        found = JinjaFilter.salt_jinja_filters.get(request["function"])
        return [] if found is None else [loaders.utils.run(found, *request["args"], **request["kwargs"])]


def _job_data() -> Dict[str, Any]:
    """What Salt expects among its options."""
    try:
        pillar = PILLAR.value()
    except CommandExecutionError:
        # A function that needs no pillar still runs, and one that reads `__pillar__` gets the error.
        pillar = {}
    return {"grains": GRAINS.value(), "pillar": pillar, "saltenv": OPTS.get("saltenv")}


def _loader(loaders: Loaders, request: Message) -> Any:
    _, package, module = request["file"].split(".")
    return loaders.by_package[package], module


def _refusals(loader: Any, module: str) -> List[str]:
    """Why each file that could be the module does not load. A file such as `linux_acl` goes by another name, `acl`."""
    reasons = [loader.missing_modules[module]] if module in loader.missing_modules else []
    reasons += getattr(loader, "missing_virtualnames", {}).get(module, [])
    return list(dict.fromkeys(str(reason or "it gives no reason") for reason in reasons))


def _has(loader: Any, name: str) -> bool:
    """For a module that is loaded. Asking the loader itself would make it try every other file."""
    return name in loader._dict


def _states_by_module(loaders: Loaders) -> Dict[str, Dict[str, None]]:
    modules: Dict[str, Dict[str, None]] = {}
    for name in [*STATES, *(loaders.by_package["states"] if guard.reach == "acts" else ())]:
        module, _, function = name.partition(".")
        modules.setdefault(module, {})[function] = None
    return modules


HANDLERS: Dict[str, Callable[[Salt, Loaders, Message], Any]] = {
    "describe": Salt.describe,
    "function": Salt.function,
    "state": Salt.state,
    "pipeline": Salt.pipeline,
    "template": Salt.template,
    "filter": Salt.filter,
}
SALT = Salt()
