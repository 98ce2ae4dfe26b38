"""A v1 KV connector for vLLM. docs/vllm.md has the flag that loads it."""

from ._connector import KvactorConnector

__all__ = ["KvactorConnector"]
