"""A secondary tier for vLLM's own offloader. docs/vllm-tier.md has the flag that loads it."""

import vllm

from .._versions import supported_engine

with supported_engine("vLLM", vllm.__version__, oldest="0.35", newest="0.36"):
    from . import _hooks
    from ._tier import KvactorTier

    _hooks.install()

__all__ = ["KvactorTier"]
