"""The scheduler's view of vLLM's cache groups: which blocks a prefix needs, and their keys."""

import enum
from dataclasses import dataclass
from typing import Any

from ._served import Salt
from ._settings import unsupported


class Kind(enum.Enum):
    """The values are the names of vLLM's managers. Their subclasses keep blocks in other ways."""

    FULL = "FullAttentionManager"
    WINDOW = "SlidingWindowManager"
    DRAFT_WINDOW = "DFlashSlidingWindowManager"
    """A drafter's window, which is read only from the end of the request on."""
    CHUNKED = "ChunkedLocalAttentionManager"
    RECURRENT = "MambaManager"
    """A block holds the state after its last token. vLLM names those that may be saved."""


@dataclass(frozen=True, eq=False)
class Group:
    number: int
    kind: Kind
    manager: Any
    block_tokens: int
    hashes_per_block: int

    def hashes(self, request: Any, blocks: range) -> list[bytes]:
        """vLLM's hashes are chained, so a block's last one stands for all before it."""
        each = self.hashes_per_block
        found: list[bytes] = request.block_hashes[
            (blocks.start + 1) * each - 1 : blocks.stop * each : each
        ]
        return found

    def keys(self, request: Any, blocks: range, salt: Salt) -> list[int]:
        value, number_of = salt.value, int.from_bytes
        return [number_of(digest[:16]) ^ value for digest in self.hashes(request, blocks)]

    def needs(self, request: Any, have_tokens: int, tokens: int) -> range:
        """The blocks to load so that a request with `have_tokens` can go on from `tokens`."""
        first_reader = request.num_tokens if self.kind is Kind.DRAFT_WINDOW else tokens
        first = max(have_tokens, self.manager.get_num_skipped_tokens(first_reader))
        end = -(-tokens // self.block_tokens)
        return range(min(first // self.block_tokens, end), end)

    def table(self, request: Any) -> list[Any]:
        """The request's blocks in vLLM's cache. Those that it does not need are null blocks."""
        blocks: list[Any] = self.manager.req_to_blocks.get(request.request_id, [])
        return blocks


def groups_of(kv_cache_config: Any, kv_cache_manager: Any) -> list[Group]:
    """The groups that are kept by prefix. After a hit, vLLM rebuilds the others by itself."""
    groups = []
    for number in kv_cache_config.prefix_cacheable_group_ids:
        manager = kv_cache_manager.coordinator.single_type_managers[number]
        try:
            kind = Kind(name := type(manager).__name__)
        except ValueError:
            raise unsupported(f"cache group {number}, which a {name} keeps") from None
        if kind is Kind.RECURRENT and manager.has_positionally_stable_blocks:
            raise unsupported("Mamba layers without --enable-prefix-caching (in 'align' mode)")
        each = manager.block_size // kv_cache_manager.block_pool.hash_block_size
        groups.append(Group(number, kind, manager, manager.block_size, each))
    if not groups:
        raise unsupported("this model, of which no cache group is kept by prefix")
    return groups
