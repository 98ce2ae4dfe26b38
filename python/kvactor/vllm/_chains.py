"""Which of a request's blocks are saved, in each kind of cache group."""

from collections.abc import Iterable, Sequence
from typing import Any

from vllm.v1.core.kv_cache_utils import make_block_hash_with_group_id

from ._groups import Group, Kind
from ._messages import NO_PAGE, Chain
from ._run import Run


def pages_of(blocks: Iterable[Any]) -> list[int]:
    return [NO_PAGE if block.is_null else block.block_id for block in blocks]


class Chains:
    def __init__(self, groups: Sequence[Group], alignment: int, interval: int | None) -> None:
        """A hit ends at a multiple of `alignment`. `interval` is vLLM's setting for the distance
        between the windows that it keeps within a prompt: 0 for none, and None for all."""
        self._alignment = alignment
        # Only full attention shows where two prompts part, and so which other windows are needed.
        has_full = any(group.kind is Kind.FULL for group in groups)
        self._interval = alignment if interval is None or not has_full else interval

    def attention(self, run: Run, group: Group, tokens: int, *, ends_prompt: bool) -> Chain:
        """The blocks that the first `tokens` fill, as far as they are new and worth keeping."""
        first, end = run.saved_blocks.get(group, 0), tokens // group.block_tokens
        run.saved_blocks[group] = max(first, end)
        keys = run.keys(group, end)
        if ends_prompt and run.hands_off:
            first = 0  # A chunk may have been evicted since it was saved.
            tail = run.tail
            # With a prompt of whole blocks, the tail lies in the last. It has a key of its own.
            if tail is not None and tail.tokens % group.block_tokens != 0:
                whole = tail.tokens // group.block_tokens
                run.saved_blocks[group] = whole
                keys = [*keys[:whole], tail.key]
        first = min(first, len(keys))
        pages = [NO_PAGE] * first + pages_of(group.table(run.request)[first : len(keys)])
        if group.kind is not Kind.FULL:
            self._leave_out_unreachable(run.request, group, pages, first)
        return Chain(group.number, keys[: len(pages)], pages)

    def state(self, run: Run, group: Group, tokens: int, page: int) -> Chain | None:
        """A recurrent group's state after `tokens`, if a hit can end there."""
        blocks = tokens // group.block_tokens
        if tokens % self._alignment != 0 or len(keys := run.keys(group, blocks)) != blocks:
            return None
        if tokens > run.request.num_prompt_tokens:
            # vLLM names a state of an answer after its step, and may have reused its block since.
            (digest,) = group.hashes(run.request, range(blocks - 1, blocks))
            expected = make_block_hash_with_group_id(digest, group.number)
            if group.manager.block_pool.blocks[page].block_hash != expected:
                return None
        elif tokens < run.request.num_prompt_tokens:
            run.saved_blocks[group] = max(blocks, run.saved_blocks.get(group, 0))
        return Chain(group.number, keys, [NO_PAGE] * (blocks - 1) + [page])

    def last_state(self, run: Run, group: Group, tokens: int) -> Chain | None:
        """The latest state within the answer. vLLM keeps one from version 0.35 on."""
        if hasattr(group.manager, "cache_blocks_on_free"):
            group.manager.cache_blocks_on_free(run.request)
        end = tokens - tokens % self._alignment
        table, index = group.table(run.request), end // group.block_tokens - 1
        if end <= run.request.num_prompt_tokens or index >= len(table):
            return None
        block = table[index]
        return None if block.is_null else self.state(run, group, end, block.block_id)

    def _leave_out_unreachable(
        self, request: Any, group: Group, pages: list[int], first: int
    ) -> None:
        """Keeps the windows before the places where a later request is likely to go on."""
        skipped, size, step = (
            group.manager.get_num_skipped_tokens,
            group.block_tokens,
            self._alignment,
        )
        prompt = request.num_prompt_tokens
        junction = request.shared_prefix_boundary // step * step
        # A chat template may write the last tokens of a prompt differently in the next turn.
        near_the_end = skipped(max((prompt - 1) // step - 1, 0) * step)
        before_junction = range(skipped(junction) // size, junction // size)

        def is_in_window_before_next(multiple: int, index: int) -> bool:
            end = (index + 1) * size
            return bool(skipped(-(-end // multiple) * multiple) < end)

        for index in range(first, len(pages)):
            if index * size >= prompt:
                # An answer may end anywhere, and by then vLLM has freed part of that window.
                is_kept = is_in_window_before_next(step, index)
            else:
                is_kept = (
                    index >= near_the_end // size
                    or index in before_junction
                    or (self._interval > 0 and is_in_window_before_next(self._interval, index))
                )
            if not is_kept:
                pages[index] = NO_PAGE
