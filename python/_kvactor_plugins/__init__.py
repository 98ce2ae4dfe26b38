"""The entry points with which vLLM and SGLang check kvactor's configuration before a model loads.

Every such engine that has the wheel installed runs them. So they are outside the package `kvactor`,
which they import only if the engine is configured to use it, and they do nothing in a version of an
engine that they do not know.
"""

import contextlib
import functools
import importlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any


def for_vllm() -> None:
    with contextlib.suppress(Exception):
        _run_before(sys.modules["vllm.config"].VllmConfig, "__post_init__", _import_connector)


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


def _import_connector(vllm_config: Any) -> None:
    """Importing the connector adds its checks to vLLM's. vLLM reports a failed import later."""
    with contextlib.suppress(Exception):
        transfer = vllm_config.kv_transfer_config
        # A MultiConnector names its connectors in its extra config.
        if "KvactorConnector" in f"{transfer.kv_connector} {transfer.kv_connector_extra_config}":
            importlib.import_module("kvactor.vllm")


def _check_storage_backend(server_args: Any) -> None:
    try:
        if server_args.hicache_storage_backend != "dynamic":
            return
        extra_config = server_args.hicache_storage_backend_extra_config
        if extra_config.startswith("@"):
            extra_config = Path(extra_config[1:]).read_text()
        if "kvactor.sglang" in extra_config:
            importlib.import_module("kvactor.sglang._launch").check_launch(server_args)
    except Exception as error:
        # SGLang will hit any other error again when it makes the backend.
        if isinstance(error, getattr(sys.modules.get("kvactor"), "InvalidInput", ())):
            raise
