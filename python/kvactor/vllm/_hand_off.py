"""Hands a prompt from a prefill server to a decode server, through `kv_transfer_params`.

The blocks travel as any others do, and the decoder derives every key from its own request. So the
parameters only tell it what is worth waiting for, and forged ones cannot give it others' blocks.
"""

import hashlib
import logging
import secrets
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from vllm.v1.core.kv_cache_utils import generate_block_hash_extra_keys

from .._identity.model import digest_of
from ._served import Salt
from ._warnings import RareWarning

RETENTION_S = 60.0
"""How long a prompt's blocks are retained if no decoder finishes with them."""

_SHORTEST_PAUSE_S = 0.001


class Tail(NamedTuple):
    """The end of a prompt, which may lie in a block that is only partly filled."""

    tokens: int
    """All that the decoder need not compute."""
    key: int
    """That of the partly filled block, in every cache group that has one."""


@dataclass
class Promise:
    """What a prefill server has said that it is saving."""

    tokens: int
    identity: str
    lease: str
    since_s: float = field(default_factory=time.monotonic)
    is_awaited: bool = True

    def parameters(self) -> dict[str, Any]:
        """The prefill server's answer, which a proxy passes on to the decoder."""
        own = {"tokens": self.tokens, "identity": self.identity, "lease": self.lease}
        return {"do_remote_prefill": True, "do_remote_decode": False, "kvactor_hand_off": own}


@dataclass
class HandOffs:
    deployment: str
    timeout_s: float
    hash_tokens: int
    lookahead_tokens: int
    """How many later tokens a drafter's keys and values depend on."""
    has_tails: bool
    """Whether the model can go on from the middle of a block."""
    log: logging.Logger
    promises: dict[str, Promise] = field(default_factory=dict)
    """Those that this engine's requests have come with."""

    def __post_init__(self) -> None:
        self._warn = RareWarning(self.log)

    def reusable_tokens(self, request: Any) -> int:
        """The decoder computes the last token, and all whose drafts depend on later tokens."""
        return max(int(request.num_prompt_tokens) - max(self.lookahead_tokens, 1), 0)

    def tail(self, request: Any, salt: Salt) -> Tail | None:
        tokens, prompt_tokens = self.reusable_tokens(request), request.num_prompt_tokens
        hashes = tokens // self.hash_tokens
        if not self.has_tails or tokens == 0 or hashes > len(request.block_hashes):
            return None
        start = hashes * self.hash_tokens
        parent = request.block_hashes[hashes - 1] if hashes else b""
        # These are the adapter, `cache_salt`, images and embeddings, as in vLLM's own hashes.
        extras, _ = generate_block_hash_extra_keys(request, start, prompt_tokens, 0)
        facts = "tail", tokens, parent, list(request.all_token_ids[start:prompt_tokens]), extras
        digest = hashlib.sha256(repr(facts).encode()).digest()
        return Tail(tokens, int.from_bytes(digest[:16]) ^ salt.value)

    # The prefill server's side.

    def promise(self, salt: Salt, tokens: int) -> Promise:
        return Promise(tokens, self._identity(salt), secrets.token_hex(8))

    # The decoder's side.

    def tail_to_load(self, request: Any, salt: Salt, span: range) -> Tail | None:
        if self._promise_in(request) is None or (tail := self.tail(request, salt)) is None:
            return None
        return tail if tail.tokens > span[-1] else None

    def pause_s(self, request: Any, salt: Salt, tokens: int, most_tokens: int) -> float | None:
        """When to look again for what was promised, or None to go on from `tokens`."""
        promise = self.promises.get(request.request_id)
        if promise is None or not promise.is_awaited:
            return None
        waited_s = time.monotonic() - promise.since_s
        if tokens < min(promise.tokens, most_tokens):
            if promise.identity != self._identity(salt):
                self._warn(
                    "a prompt is computed again, since its prefill server has another cluster "
                    "name, other weights or other settings than this engine"
                )
            elif waited_s < self.timeout_s:
                return max(waited_s / 8, _SHORTEST_PAUSE_S)
            else:
                self._warn(
                    f"only {tokens} of {promise.tokens} tokens came from a prefill server within "
                    "hand_off_timeout, and the rest are computed again. That server may have "
                    "stopped, or the cache may be too small for the prompts in flight"
                )
        promise.is_awaited = False
        return None

    def _promise_in(self, request: Any) -> Promise | None:
        """None also if the parameters are another connector's, or damaged."""
        match request.kv_transfer_params:
            case {"kvactor_hand_off": {"tokens": int(n), "identity": str(i), "lease": str(lease)}}:
                return self.promises.setdefault(request.request_id, Promise(n, i, lease))
        return None

    def _identity(self, salt: Salt) -> str:
        """Equal in two engines only if they can share a request's blocks. It reveals no key."""
        return digest_of(self.deployment, salt.value)[:16]


def is_asked_for(request: Any) -> bool:
    parameters = request.kv_transfer_params
    return isinstance(parameters, Mapping) and bool(parameters.get("do_remote_decode"))
