"""The scheduler's view of the model that its workers run, and so of each request's salt."""

import logging
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from vllm.config import VllmConfig

from .._identity.model import Digest, ModelIdentity
from ._adapters import Adapter, Adapters, Label, label_of


class Salt(NamedTuple):
    value: int
    generation: int
    """How many updates of the weights came before this salt."""
    adapter: Adapter | None


class ServedModel:
    """Tracks the weights and adapters that the workers run, from the updates that `_hooks` reports.

    Only the scheduler's thread calls it.
    """

    def __init__(
        self,
        vllm_config: VllmConfig,
        fixed: Digest,
        weights: Digest,
        log: logging.Logger,
        vllm_holds_blocks: Callable[[], bool],
    ) -> None:
        self._identity = ModelIdentity(fixed, weights, log)
        self.adapters = Adapters(vllm_config.lora_config, log, self._adapter_changed)
        self._vllm_holds_blocks = vllm_holds_blocks
        self._generation = 0
        self._is_followed = False
        self._is_exposed = False
        self._read_state: Callable[[], object] = lambda: None
        self._state: object = None
        self._was_reset = False
        self._has_stale_blocks = False
        self._stale_adapters: set[Label] = set()

    def salt(self, request: Any) -> Salt | None:
        """None if the request's blocks must not be cached."""
        value = int.from_bytes(self._identity.salt)
        if request.lora_request is None:
            return Salt(value, self._generation, None)
        if (adapter := self.adapters.for_request(request.lora_request)) is None:
            self._stale_adapters.add(label_of(request.lora_request))
            return None
        return Salt(value ^ adapter.salt, self._generation, adapter)

    def is_current(self, salt: Salt) -> bool:
        is_replaced = salt.adapter is not None and salt.adapter.is_ambiguous
        return salt.generation == self._generation and not is_replaced

    def may_hit_stale_blocks(self, request: Any) -> bool:
        """Until it is reset, vLLM's own cache keeps the blocks that older weights computed."""
        lora = request.lora_request
        return self._has_stale_blocks or (
            lora is not None and label_of(lora) in self._stale_adapters
        )

    def may_have_stale_blocks(self) -> bool:
        """Whether vLLM may hold any block that the weights or adapters of now would not compute."""
        return self._has_stale_blocks or bool(self._stale_adapters) or self._is_exposed

    def follow(self, read_state: Callable[[], object] | None) -> None:
        """Records that vLLM reports updates from now on.

        A program can reach the workers of an engine in its own process without vLLM. For such an
        engine, `read_state` gives a value that differs after any write to the weights.
        """
        self._is_followed = True
        self._read_state = read_state or (lambda: None)
        self._state = self._read_state()

    def look_for_writes(self, *, is_idle: bool) -> None:
        """Checks for direct writes. That reads all weights, so only when idle or after a reset."""
        if is_idle or self._was_reset:
            self._was_reset = False
            before, self._state = self._state, self._read_state()
            if before is not None and before != self._state:
                self._identity.lose_track("its program has written to the weights")
                self._weights_changed()

    def reloaded(self, by_rank: Iterable[Digest]) -> None:
        self._identity.reload(Digest.join(by_rank))
        self._is_exposed = self._is_exposed and not self._identity.is_shared
        self._state = self._read_state()
        self._weights_changed()

    def vouched(self, revision: str, *, is_asleep: bool) -> None:
        self._identity.vouch(revision)
        self._is_exposed = False
        self._state = None if is_asleep else self._read_state()
        self._weights_changed()

    def exposed(self, cause: str) -> None:
        """Unknown code has run in the workers. It may go on writing to the weights later."""
        self._identity.lose_track(cause)
        self._is_exposed = True
        self._weights_changed()

    def discarded(self) -> None:
        self._identity.discard()
        self._weights_changed()

    def connector_was_reset(self) -> None:
        """A pause or a sleep resets it too, so this counts as an update only if one could hide."""
        if self._is_exposed or not self._is_followed:
            self.exposed("its connector was reset, and updates of its weights cannot be seen")

    def prefix_cache_was_reset(self) -> None:
        if self._is_exposed:
            self.exposed("its prefix cache was reset, and updates of its weights cannot be seen")
        self._was_reset = True
        self._has_stale_blocks = False
        self._stale_adapters.clear()

    def _weights_changed(self) -> None:
        self._generation += 1
        self.adapters.may_be_dropped()
        self._has_stale_blocks = self._vllm_holds_blocks()

    def _adapter_changed(self, label: Label) -> None:
        if self._vllm_holds_blocks():
            self._stale_adapters.add(label)
