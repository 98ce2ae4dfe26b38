"""kvactor as a storage backend of SGLang's HiCache. docs/sglang.md is its manual."""

from . import _hooks
from ._storage import KvactorStorage

_hooks.install()

__all__ = ["KvactorStorage"]
