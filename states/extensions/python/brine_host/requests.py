"""Answers each of Brine's requests."""

import inspect
import linecache
import os
import sys
import types
from typing import Any, Callable, Dict, Optional

from brine_host import bridge, failures, guard, objects, process, signatures, surroundings, values
from brine_host.bridge import Message
from brine_host.data import CONTEXT, GRAINS, OPTS, PILLAR
from brine_host.loader import PACKAGE, Module
from brine_host.registries import FUNCTIONS, LOADER, STATES

PROTOCOL = 1
PER_REQUEST = ("__env__", "__low__", "__running__", "__lowstate__")
_generation = 0


class NeedsSalt(Exception):
    """Brine is to repeat the request in the host that has Salt. None of the file's functions has run."""


def answer(request: Message) -> bytes:
    global _generation
    if request["host"]["generation"] != _generation:
        _generation = request["host"]["generation"]
        LOADER.forget()
    FUNCTIONS.found.clear()
    STATES.found.clear()
    # This request may have come while another waits for a callback.
    outer = {name: value for name, value in LOADER.shared.items() if name in PER_REQUEST}
    outer_retcode = CONTEXT.pop("retcode", 0)
    # A module may have made the rest of its own work dry. It cannot decide that for another state.
    outer_test = OPTS.test
    OPTS.test = request["test"] or (request["request"] != "state" and outer_test)
    umask = surroundings.adopt(request["host"])
    LOADER.share(dict(request.get("globals", {}), __env__=request["saltenv"]))
    try:
        result = _salts(request) if request.get("salt") else HANDLERS[request["request"]](request)
        return values.encode({"result": result, "failed": bool(CONTEXT.get("retcode"))})
    except NeedsSalt:
        return values.encode({"result": None, "needs_salt": True})
    except BaseException as error:
        if bridge.is_fork():
            process.end_fork(error)
        return values.encode(failures.describe(error, bool(request.get("salt"))))
    finally:
        os.umask(umask)
        LOADER.share(outer)
        OPTS.test = outer_test
        CONTEXT["retcode"] = outer_retcode


def _salts(request: Message) -> Any:
    from brine_host.installed import imports

    if imports.failure and request["request"] == "describe":
        return {"no_salt": imports.failure}
    if imports.failure:
        raise ImportError(imports.failure)
    from brine_host.installed.requests import SALT

    return SALT.answer(request)


def _leave_to_salt(request: Message, source: Optional[str] = None, has_declined: bool = False) -> None:
    if request.get("has_salt"):
        from brine_host import inspection

        if inspection.needs_salt(request["file"], source, has_declined):
            raise NeedsSalt


def _describe(request: Message) -> Message:
    if request["file"] in LOADER.loading:
        return {"protocol": PROTOCOL, "unavailable": "it is still loading"}
    _leave_to_salt(request)
    try:
        module = LOADER.load(request["file"])
    except ImportError:
        if request.get("has_salt"):
            raise NeedsSalt from None
        raise
    if module.declined:
        _leave_to_salt(request, has_declined=True)
    entries = {
        name: {"parameters": signatures.parameters(function), "doc": inspect.cleandoc(function.__doc__ or "")}
        for name, function in module.functions.items()
    }
    kind = "states" if request["file"].startswith("_states/") else "functions"
    return {"protocol": PROTOCOL, "unavailable": module.declined, "modules": module.names, kind: entries}


def _module(request: Message) -> Module:
    module = LOADER.load(request["file"])
    if module.declined:
        raise ImportError(f"{request['file']} is not loaded: {module.declined}")
    return module


def _function(request: Message) -> Any:
    return _module(request).functions[request["function"]](*request["args"], **request["kwargs"])


def _template_function(request: Message) -> Any:
    return objects.call(_module(request).functions[request["function"]], ["$list"] + request["args"], request["kwargs"])


def _state(request: Message) -> Any:
    module, arguments = _module(request), request["kwargs"]
    low = dict(arguments, state=module.names[0], fun=request["function"])
    low.update(__id__=request["id"], __sls__=request["sls"], __env__=request["saltenv"])
    if "changed" in request:
        low["__reqs__"] = arguments["__reqs__"] = {"watch": request["changed"]}
    LOADER.share({"__low__": low})
    if "mod_init" in module.functions and not module.is_initialised:
        module.is_initialised = bool(module.functions["mod_init"](low))
    function = module.functions[request["function"]]
    parameters = inspect.signature(function).parameters
    takes_any = any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values())
    # Brine has refused unknown arguments. What is left to drop is meant for the state's other function, or for neither.
    given = {str(name): value for name, value in arguments.items() if takes_any or name in parameters}
    given.update({name: value for name, value in low.items() if name in parameters and name.startswith("__")})
    return function(**given)


def _render(request: Message) -> Any:
    path, arguments = request["file"], request["kwargs"]
    source, variables = arguments["source"], arguments["variables"]
    guard.require()
    _leave_to_salt(request, source)
    failures.rendered.add(path)
    linecache.cache[path] = (len(source), None, source.splitlines(True), path)
    script = types.ModuleType(PACKAGE + "_script")
    sys.modules[script.__name__] = script
    names = dict(LOADER.shared, __file__=arguments["local_path"] or path, __sls__=variables["sls"], salt=FUNCTIONS)
    for name, value in {"grains": GRAINS.value(), "pillar": PILLAR.value(), "opts": dict(OPTS)}.items():
        names[name] = names[f"__{name}__"] = value
    vars(script).update(names, **variables)
    exec(compile(source, path, "exec"), vars(script))
    if not callable(vars(script).get("run")):
        raise NameError(f"{path} has no function `run()`")
    # As in Salt, the variables win over what the script assigns or imports under the same name.
    vars(script).update({name: value for name, value in names.items() if name.startswith("__")}, **variables)
    return script.run()


def _host(request: Message) -> Any:
    if request["function"] == "render":
        return _render(request)
    if request["function"] == "cloud":
        from brine_host import clouds

        return clouds.call(**request["kwargs"])
    from brine_host import inspection

    return inspection.findings(**request["kwargs"])


HANDLERS: Dict[str, Callable[[Message], Any]] = {
    "describe": _describe,
    "function": _function,
    "template_function": _template_function,
    "object": lambda request: objects.operate(request["operation"], request["operands"]),
    "state": _state,
    "host": _host,
}
