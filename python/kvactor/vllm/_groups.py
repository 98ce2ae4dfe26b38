"""The scheduler's view of vLLM's cache groups: which blocks a prefix needs, and their keys."""

from dataclasses import dataclass
from typing import Any

from ._served import Salt
from ._settings import unsupported


@dataclass(frozen=True)
class Group:
    number: int
    manager: Any
    hashes_per_block: int
    is_full: bool
    """Whether the group's layers attend to every earlier token."""
    is_recurrent: bool
    """Whether a block holds the state after its last token. vLLM names those that may be saved."""

    @property
    def block_tokens(self) -> int:
        return int(self.manager.block_size)

    def keys(self, request: Any, tokens: int, salt: Salt) -> list[int]:
        """vLLM's hashes are chained, so a block's last one stands for all before it."""
        each = self.hashes_per_block
        last = request.block_hashes[each - 1 : tokens // self.block_tokens * each : each]
        return [int.from_bytes(digest[:16]) ^ salt.value for digest in last]

    def needs(self, have_tokens: int, tokens: int) -> range:
        """The blocks to load so that a request with `have_tokens` can go on from `tokens`."""
        first = max(have_tokens, self.manager.get_num_skipped_tokens(tokens))
        return range(first // self.block_tokens, tokens // self.block_tokens)


def groups_of(kv_cache_config: Any, kv_cache_manager: Any) -> list[Group]:
    groups = []
    for number, manager in enumerate(kv_cache_manager.coordinator.single_type_managers):
        # By exact type: subclasses keep blocks in ways of their own.
        kind = type(manager).__name__.removesuffix("Manager")
        known = kind in ("FullAttention", "SlidingWindow", "ChunkedLocalAttention", "Mamba")
        if not known or number not in kv_cache_config.prefix_cacheable_group_ids:
            raise unsupported(f"cache group {number}: its {kind} state is not kept by prefix")
        if kind == "Mamba" and manager.has_positionally_stable_blocks:
            raise unsupported("Mamba layers without --enable-prefix-caching (in 'align' mode)")
        each = manager.block_size // kv_cache_manager.block_pool.hash_block_size
        groups.append(Group(number, manager, each, kind == "FullAttention", kind == "Mamba"))
    return groups
