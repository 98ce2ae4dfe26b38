"""kvactor as a storage backend of SGLang's HiCache. docs/sglang.md is its manual."""

import sglang

from .._versions import supported_engine

with supported_engine("SGLang", sglang.__version__, oldest="0.5.23", newest="1.0.1"):
    from . import _hooks
    from ._storage import KvactorStorage

    _hooks.install()

__all__ = ["KvactorStorage"]
