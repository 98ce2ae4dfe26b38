"""What vLLM carries between the scheduler and its workers."""

from collections.abc import Sequence
from dataclasses import dataclass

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

    name: str
    """Tells this worker's half from others in its process."""
    host: str
    specs: dict[int, CacheSpec]
    """By cache group. A pipeline stage has none for a group without layers on it."""
    has_a_row_for_each_token: bool
    """Whether the start of a page is of use without the rest. That is not so for a state."""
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

    def page_count(self) -> int:
        return len(self.pages) - self.pages.count(NO_PAGE)


@dataclass
class Load:
    request_id: str
    chains: list[Chain]
    may_fail_in_part: bool
    """Whether the blocks before a failed one are useful on their own."""


@dataclass
class Save:
    number: int
    request_id: str
    chains: list[Chain]
    turn: int
    """Picks one of the ranks that hold the same bytes. It is the same in all saves of a request."""
    is_computed: bool = False
    """Whether earlier steps have computed all its blocks, so that it need not wait for this one."""
    is_prompt: bool = False
    is_last: bool = False
    """The eviction policy hears of a request from its last save, with the next two fields."""
    hit_tokens: int = 0
    reuse: bool | None = None
    adapter: AdapterFiles | None = None
    """An adapter that this step may read, and that must still be what the keys say."""


@dataclass
class Plan(KVConnectorMetadata):
    loads: Sequence[Load] = ()
    saves: Sequence[Save] = ()


@dataclass
class SavesDone(KVConnectorWorkerMetadata):
    numbers: list[int]
    """A save's number, once for each worker that has released its blocks since the last message."""

    def aggregate(self, other: "SavesDone") -> "SavesDone":
        return SavesDone(self.numbers + other.numbers)
