"""A v1 KV connector for vLLM. docs/vllm.md has the flag that loads it."""

import contextlib

import vllm

from .._versions import supported_engine

with supported_engine("vLLM", vllm.__version__, oldest="0.31", newest="0.36"):
    from vllm.distributed.kv_transfer.kv_connector.factory import KVConnectorFactory

    from . import _hooks
    from ._connector import KvactorConnector

    _hooks.install()

# Under a MultiConnector, vLLM looks the class up by its name alone to read its statistics.
with contextlib.suppress(ValueError):  # It is registered already.
    KVConnectorFactory.register_connector("KvactorConnector", __name__, "KvactorConnector")

__all__ = ["KvactorConnector"]
