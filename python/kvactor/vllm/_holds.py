"""Keeps vLLM from reusing the blocks that a save reads, whatever becomes of their request."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ._messages import NO_PAGE, Save, SavesDone

# How long the next turn of a conversation waits for the end of the last answer to be saved.
_ANSWER_WAIT_S = 0.25


@dataclass
class _Hold:
    request_id: str
    blocks: list[Any]
    workers_left: int
    then: list[Callable[[], None]] = field(default_factory=list)
    answer_end: tuple[int, bytes] | None = None
    """For the save of a finished request: the position and the value of its last hash."""
    awaited_until_s: float = math.inf


class Holds:
    def __init__(self, pool: Any, workers: int) -> None:
        self._pool = pool
        self._workers = workers
        self._holds: dict[int, _Hold] = {}
        self._unsent: list[Save] = []

    def __bool__(self) -> bool:
        return bool(self._holds)

    def add(self, save: Save, request: Any) -> None:
        all_blocks = self._pool.blocks
        blocks = [all_blocks[at] for chain in save.chains for at in chain.pages if at != NO_PAGE]
        self._pool.touch(blocks)
        hold = self._holds[save.number] = _Hold(save.request_id, blocks, self._workers)
        # The hash of a block that ends with the last token has no computed block behind it.
        index = min(len(request.block_hashes), self._whole_hashes(request)) - 1
        if save.is_computed and blocks and index >= 0:
            hold.answer_end = index, request.block_hashes[index]
        self._unsent.append(save)

    def take_unsent(self) -> Sequence[Save]:
        if not self._unsent:
            return ()
        saves, self._unsent = self._unsent, []
        for save in saves:
            self._holds[save.number].awaited_until_s = time.monotonic() + _ANSWER_WAIT_S
        return saves

    def after_saves(self, request_id: str, action: Callable[[], None]) -> None:
        """Runs `action` once no save of the request is in flight. They may end in any order."""
        for hold in reversed(self._holds.values()):
            if hold.request_id == request_id:
                hold.then.append(action)
                return
        action()

    def release(self, done: SavesDone) -> None:
        for number in done.numbers:
            if (hold := self._holds.get(number)) is None:
                continue  # `release_all` came first.
            hold.workers_left -= 1
            if hold.workers_left == 0:
                self._end(number)

    def release_all(self) -> None:
        """The workers have finished every save, and may not have said so yet."""
        for number in list(self._holds):
            self._end(number)

    def will_free_blocks(self) -> bool:
        return any(block.ref_cnt == 1 for hold in self._holds.values() for block in hold.blocks)

    def is_saving_answer_in(self, request: Any, have_tokens: int) -> bool:
        """Whether the request lacks the end of an answer that is about to be in the cache."""
        hashes = request.block_hashes
        for hold in self._holds.values():
            if hold.answer_end is not None:
                index, last = hold.answer_end
                is_lacking = have_tokens // self._pool.hash_block_size <= index < len(hashes)
                if is_lacking and hashes[index] == last and time.monotonic() < hold.awaited_until_s:
                    return True
        return False

    def _whole_hashes(self, request: Any) -> int:
        return int((request.num_tokens - 1) // self._pool.hash_block_size)

    def _end(self, number: int) -> None:
        hold = self._holds.pop(number)
        # Tails first, which is the order in which vLLM then evicts them.
        self._pool.free_blocks(reversed(hold.blocks))
        for action in hold.then:
            self.after_saves(hold.request_id, action)
