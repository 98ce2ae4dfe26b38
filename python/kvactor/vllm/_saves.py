"""Plans when a request's blocks are saved: after each chunk of its prompt, and as it generates."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from ._chains import Chains
from ._groups import Group, Kind
from ._messages import NO_PAGE, Chain, Save
from ._run import Run

# Generated blocks are saved in batches that grow with the number of requests, so that about one
# step in 32 has such a save.
_STEPS_PER_SAVE = 32
_LARGEST_BATCH_TOKENS = 512

_FAR = 1 << 40


class SavePlanner:
    def __init__(
        self,
        groups: Sequence[Group],
        chains: Chains,
        hash_tokens: int,
        tokens_per_step: int,
        may_save: Callable[[Run], bool],
    ) -> None:
        """A step adds at most `tokens_per_step` to an answer."""
        self._groups = {group.number: group for group in groups}
        self._attention = [group for group in groups if group.kind is not Kind.RECURRENT]
        self._recurrent = [group for group in groups if group.kind is Kind.RECURRENT]
        self._chains = chains
        self._hash_tokens = hash_tokens
        self._tokens_per_step = tokens_per_step
        self._may_save = may_save
        self._smallest_block = min(group.block_tokens for group in groups)
        # vLLM frees a block that has left its window, so a batch must be shorter than that.
        half_windows = [
            (_FAR - group.manager.get_num_skipped_tokens(_FAR)) // 2
            for group in groups
            if group.kind in (Kind.WINDOW, Kind.DRAFT_WINDOW)
        ]
        self._largest_batch = min([_LARGEST_BATCH_TOKENS, *half_windows])
        self._step = 0
        self._due: defaultdict[int, list[Run]] = defaultdict(list)
        """By step: the runs to look at. A step thus spends no time on the others."""
        self._numbers = itertools.count()

    def follow(self, run: Run) -> None:
        if not run.is_followed:
            run.is_followed = True
            self._due[self._step].append(run)

    def plan(self, step: Any, runs: Callable[[str], Run | None]) -> list[tuple[Run, Save]]:
        """The saves that may start after this step's forward pass."""
        due = self._due.pop(self._step, ())
        self._step += 1
        planned = []
        for request_id, states in step.kv_connector_block_state.boundary_state_offloads.items():
            if (run := runs(request_id)) is not None and self._may_save_now(run):
                planned += self._save(run, self._offered_states(run, states))
        for run in due:
            if self._may_save(run):
                planned += self._advance(run, step.num_scheduled_tokens)
        return planned

    def finish(self, run: Run) -> list[tuple[Run, Save]]:
        """The last save of a request, to be planned before vLLM frees its blocks."""
        # Before its first step, a request counts tokens that are still being loaded as computed.
        if run.has_saved_all or run.hit_tokens is None or not self._may_save_now(run):
            return []
        tokens = self._settled_tokens(run.request, run.request.num_computed_tokens)
        chains = [
            self._chains.attention(run, group, tokens, ends_prompt=False)
            for group in self._attention
        ]
        for group in self._recurrent:
            chains.append(
                self._chains.last_state(run, group, tokens) or self._no_pages(run, group, tokens)
            )
        return self._save(run, chains, is_last=True, is_computed=True)

    def _may_save_now(self, run: Run) -> bool:
        return self._may_save(run) and run.has_trusted_prefix()

    def _advance(self, run: Run, scheduled: dict[str, int]) -> list[tuple[Run, Save]]:
        request = run.request
        is_scheduled = request.request_id in scheduled
        if is_scheduled and run.hit_tokens is None:
            run.hit_tokens = request.num_computed_tokens
        if not is_scheduled or not run.has_trusted_prefix():
            self._due[self._step].append(run)
            return []
        computed = request.num_computed_tokens + scheduled[request.request_id]
        tokens = self._settled_tokens(request, computed)
        prompt = request.num_prompt_tokens
        is_prompt = not run.has_saved_prompt
        ends_prompt = is_prompt and computed >= prompt
        run.has_saved_prompt = computed >= prompt
        chains = [
            self._chains.attention(run, group, tokens, ends_prompt=ends_prompt)
            for group in self._attention
        ]
        size = self._smallest_block
        fills_no_more = (prompt + max(request.max_tokens, 1) - 1) // size <= tokens // size
        is_last = ends_prompt and fills_no_more and not self._recurrent and not run.hands_off
        if not is_last:
            steps = 0
            if computed >= request.num_tokens:
                batch = min(_STEPS_PER_SAVE * len(scheduled), self._largest_batch)
                next_end = max((tokens + batch) // size, tokens // size + 1) * size
                steps = max((next_end - tokens) // self._tokens_per_step - 1, 0)
            self._due[self._step + steps].append(run)
        return self._save(run, chains, is_last=is_last, is_prompt=is_prompt)

    def _settled_tokens(self, request: Any, computed: int) -> int:
        """Leaves out drafts, the token that was sampled last, and blocks without a hash."""
        known = max(request.num_prompt_tokens, request.num_tokens - 1)
        return int(min(computed, known, len(request.block_hashes) * self._hash_tokens))

    def _offered_states(self, run: Run, states: Any) -> list[Chain]:
        settled = self._settled_tokens(run.request, _FAR)
        chains = (
            self._chains.state(run, self._groups[number], tokens, page)
            for number, page, tokens in states
            if number in self._groups and tokens <= settled
        )
        return [chain for chain in chains if chain is not None]

    def _no_pages(self, run: Run, group: Group, tokens: int) -> Chain:
        keys = run.keys(group, tokens // group.block_tokens)
        return Chain(group.number, keys, [NO_PAGE] * len(keys))

    def _save(
        self,
        run: Run,
        chains: list[Chain],
        *,
        is_last: bool = False,
        is_prompt: bool = False,
        is_computed: bool = False,
    ) -> list[tuple[Run, Save]]:
        # The last save is how the eviction policy hears of the request, even if it copies nothing.
        chains = [chain for chain in chains if chain.page_count() or (is_last and chain.keys)]
        run.has_saved_all |= is_last
        if not chains:
            return []
        save = Save(next(self._numbers), run.request.request_id, chains, run.number)
        save.is_computed, save.is_prompt, save.is_last = is_computed, is_prompt, is_last
        save.hit_tokens, save.reuse = run.hit_tokens or 0, run.hints.reuse
        if (adapter := run.salt.adapter) and not adapter.is_resident:
            save.adapter = adapter.files
        return [(run, save)]
