"""The entry points with which vLLM and SGLang check kvactor's configuration before a model loads.

Every such engine that has the wheel installed runs them. So they are outside the package `kvactor`,
which they import only if the engine is configured to use it, and they do nothing in a version of an
engine that they do not know.
"""

import contextlib
import functools
import importlib
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any


def for_vllm() -> None:
    with contextlib.suppress(Exception):
        _run_before(sys.modules["vllm.config"].VllmConfig, "__post_init__", _import_plug_ins)


def for_sglang() -> None:
    with contextlib.suppress(Exception):
        arguments = importlib.import_module("sglang.srt.server_args").ServerArgs
        _run_before(arguments, "check_server_args", _check_storage_backend)


def _run_before(owner: type, name: str, hook: Callable[[Any], None]) -> None:
    method = getattr(owner, name)

    @functools.wraps(method)
    def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        hook(self)
        return method(self, *args, **kwargs)

    setattr(owner, name, wrapper)


def _import_plug_ins(vllm_config: Any) -> None:
    """Importing the connector or the tier adds its checks to vLLM's."""
    with _only_mistakes_raise():
        transfer = vllm_config.kv_transfer_config
        # The extra config names the connectors of a MultiConnector, and the offloader's tiers.
        named = f"{transfer.kv_connector} {transfer.kv_connector_extra_config}"
        if "KvactorConnector" in named:
            importlib.import_module("kvactor.vllm")
        if "KvactorTier" in named:
            importlib.import_module("kvactor.vllm_tier")


def _check_storage_backend(server_args: Any) -> None:
    with _only_mistakes_raise():
        if server_args.hicache_storage_backend != "dynamic":
            return
        extra_config = server_args.hicache_storage_backend_extra_config
        if extra_config.startswith("@"):
            extra_config = Path(extra_config[1:]).read_text()
        if "kvactor.sglang" in extra_config:
            importlib.import_module("kvactor.sglang._launch").check_launch(server_args)


@contextlib.contextmanager
def _only_mistakes_raise() -> Iterator[None]:
    """The engine will hit any other error again when it loads the plug-in."""
    try:
        yield
    except Exception as error:
        if isinstance(error, getattr(sys.modules.get("kvactor"), "InvalidInput", ())):
            raise
