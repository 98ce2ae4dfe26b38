"""kvactor as a storage backend of SGLang's HiCache. docs/sglang.md is its manual."""

from ._storage import KvactorStorage

__all__ = ["KvactorStorage"]
