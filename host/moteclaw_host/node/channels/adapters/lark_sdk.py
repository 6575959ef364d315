"""Imports lark-oapi's WebSocket client without the rest of the package.

The package's `__init__` imports a model for each Feishu API, which takes 120 MiB. It is deferred
until something, such as a custom tool, reads an attribute of the package.
"""

import importlib
import importlib.util
import logging
import sys
from types import ModuleType
from typing import Any

_PACKAGE, _CLIENT_MODULE = "lark_oapi", "lark_oapi.ws.client"


def _import_client() -> Any:
    spec = None if _PACKAGE in sys.modules else importlib.util.find_spec(_PACKAGE)
    if not (spec and spec.loader):  # already imported, or this raises ImportError
        return importlib.import_module(_CLIENT_MODULE)
    package, loader = importlib.util.module_from_spec(spec), spec.loader

    def finish_import(name: str) -> Any:
        if not name[:1].isalpha() and name != "__all__":  # a probe, as by `inspect`
            raise AttributeError(name)
        del vars(package)["__getattr__"]
        loader.exec_module(package)
        return getattr(package, name)

    events = ModuleType("lark_oapi.event.dispatcher_handler")  # the real one imports every API
    vars(events)["EventDispatcherHandler"] = object  # the client only annotates with it
    sys.modules.update({_PACKAGE: package, events.__name__: events})
    try:
        return importlib.import_module(_CLIENT_MODULE)
    finally:
        del sys.modules[events.__name__]
        vars(package)["__getattr__"] = finish_import


client = _import_client()
logging.getLogger("Lark").handlers.clear()  # they would bypass secret redaction
