"""What vLLM carries between the scheduler and its workers."""

from collections import Counter
from dataclasses import dataclass, field

from vllm.distributed.kv_transfer.kv_connector.v1.base import (
    KVConnectorHandshakeMetadata,
    KVConnectorMetadata,
    KVConnectorWorkerMetadata,
)

from .. import CacheSpec
from .._identity.model import Digest
from ._adapters import AdapterFiles

NO_PAGE = -1


@dataclass
class Handshake(KVConnectorHandshakeMetadata):
    """A worker's first message. Only a worker knows its tensors, so it names the caches to open."""

    host: str
    specs: dict[int, CacheSpec]
    """By cache group. A pipeline stage has none for a group without layers on it."""
    fixed: Digest
    """The digest of the model's files that no update replaces."""
    weights: Digest


@dataclass
class Chain:
    """A request's blocks in one cache group, from its first token on."""

    group: int
    keys: list[int]
    pages: list[int]
    """For each key, vLLM's block id, or `NO_PAGE` to leave the block out."""


@dataclass
class Job:
    number: int
    request_id: str
    chains: list[Chain]
    may_fail_in_part: bool = False
    """For a load: whether the blocks before a failed one are useful on their own."""
    adapter: AdapterFiles | None = None
    """For a save: an adapter that this step may read, and that must still be what the keys say."""


@dataclass
class Plan(KVConnectorMetadata):
    loads: list[Job] = field(default_factory=list)
    saves: list[Job] = field(default_factory=list)


@dataclass
class SavesDone(KVConnectorWorkerMetadata):
    workers: Counter[int]
    """By job number: how many workers have released its blocks since the last such message."""

    def aggregate(self, other: "SavesDone") -> "SavesDone":
        return SavesDone(self.workers + other.workers)
