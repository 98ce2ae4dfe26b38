"""Decides under which salt a request's chunks are loaded and stored, if at all.

A chunk is stored long after it was computed, perhaps on top of blocks from vLLM's GPU cache or its
CPU tier, and perhaps for another request. So a request stores only if neither of those caches may
hold a block of other weights, and if the weights have not changed since it was first admitted.
"""

import logging
from dataclasses import dataclass
from typing import Any

from vllm.config import VllmConfig

from .._identity.model import Digest
from ..vllm._served import Salt, ServedModel
from ..vllm._settings import hashes_media
from ._lookup import Lookup


@dataclass
class Tracked:
    """A request, from its arrival until vLLM has submitted its last job."""

    request: Any
    is_cacheable: bool
    lookup: Lookup | None = None
    was_admitted: bool = False
    store_salt: Salt | None = None
    """None if its chunks must not be stored."""

    def is_under_way(self) -> bool:
        return (self.was_admitted or self.lookup is not None) and not self.request.is_finished()


class Requests:
    def __init__(
        self, vllm_config: VllmConfig, fixed: Digest, weights: Digest, log: logging.Logger
    ) -> None:
        self._vllm_has_blocks = False
        """Whether anything was loaded or computed since vLLM's two caches were last empty."""
        self.model = ServedModel(vllm_config, fixed, weights, log, lambda: self._vllm_has_blocks)
        self._hashes_media = hashes_media(vllm_config)
        self._log = log
        self._tracked: dict[str, Tracked] = {}
        self._warnings: set[str] = set()

    def add(self, request: Any) -> None:
        has_unhashed_media = bool(request.mm_features) and not self._hashes_media
        if has_unhashed_media:
            self._warn_once(
                "kvactor caches no request with images, since vLLM does not hash them while both "
                "its prefix cache and its media cache are off."
            )
        # The hashes of a request whose input is streamed may name tokens that it has discarded.
        is_cacheable = not has_unhashed_media and not request.resumable
        self._tracked[request.request_id] = Tracked(request, is_cacheable)

    def get(self, request_id: str) -> Tracked | None:
        """None unless it is a request of this engine's scheduler, and may use the cache."""
        tracked = self._tracked.get(request_id)
        return tracked if tracked is not None and tracked.is_cacheable else None

    def forget(self, request_id: str) -> None:
        self._tracked.pop(request_id, None)

    def lookup_of(self, tracked: Tracked) -> Lookup | None:
        """A request has one lookup for each time that it waits, until the weights change."""
        if tracked.lookup is None or tracked.lookup.preemptions != tracked.request.num_preemptions:
            if (salt := self._salt_now(tracked.request)) is None:
                return None
            tracked.lookup = Lookup(tracked.request, salt)
        return tracked.lookup if self.model.is_current(tracked.lookup.salt) else None

    def admit(self, request: Any) -> None:
        """vLLM has given the request its blocks. It does so again after a load or a preemption."""
        salt = self._salt_now(request)
        if (tracked := self._tracked.get(request.request_id)) is None:
            return
        if not tracked.was_admitted:
            tracked.was_admitted, tracked.store_salt = True, salt
        if salt is None or self._may_hit_stale_blocks(request):
            tracked.store_salt = None

    def store_salt(self, tracked: Tracked) -> Salt | None:
        salt = tracked.store_salt
        if salt is None or not self.model.is_current(salt):
            return None
        if self._may_hit_stale_blocks(tracked.request) or _may_have_read_other_files(salt):
            tracked.store_salt = None
        return tracked.store_salt

    def cpu_tier_was_reset(self) -> None:
        """The chunks that waiting requests have loaded are gone, so they may load them again."""
        for tracked in self._tracked.values():
            tracked.lookup = None
        self.model.connector_was_reset()

    def vllm_is_empty(self) -> None:
        self._vllm_has_blocks = False

    def _salt_now(self, request: Any) -> Salt | None:
        is_idle = not any(tracked.is_under_way() for tracked in self._tracked.values())
        self.model.look_for_writes(is_idle=is_idle)
        salt = self.model.salt(request)
        self._vllm_has_blocks = True
        return salt

    def _may_hit_stale_blocks(self, request: Any) -> bool:
        if may_hit := self.model.may_hit_stale_blocks(request):
            self._warn_once(
                "kvactor: vLLM may still hold blocks of older weights or of an older adapter. The "
                "requests that could hit them store nothing until you reset vLLM's prefix cache."
            )
        return may_hit

    def _warn_once(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            self._log.warning(message)


def _may_have_read_other_files(salt: Salt) -> bool:
    """A worker reads an adapter that it lacks in the step that needs it, after the salt is made."""
    adapter = salt.adapter
    if adapter is None or adapter.is_resident or adapter.files is None:
        return False
    return adapter.files.have_changed()
