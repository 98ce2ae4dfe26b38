"""The identity of the model that an engine runs, through the updates of its weights."""

import hashlib
import json
import logging
import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from .._errors import Code, invalid

_VERSION_PREFIX = "revision="


def digest_of(*facts: object) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True, default=str).encode()).hexdigest()


@dataclass(frozen=True)
class Digest:
    """A digest of some bytes that an engine has loaded, or the reason why they are unknown."""

    value: str
    why_unknown: str = ""
    tensors: str = ""
    """For weights: a digest of their tensors' names, if their format lists them."""

    @classmethod
    def unknown(cls, cause: str) -> Self:
        return cls("", cause)

    @classmethod
    def vouched(cls, revision: str) -> Self:
        return cls(digest_of("revision", revision))

    @classmethod
    def join(cls, digests: Iterable[Self]) -> Self:
        """Combines digests into one. Ranks that have read the same files count once."""
        distinct = list(dict.fromkeys(digests))
        if len(distinct) == 1:
            return distinct[0]
        why_unknown = next((each.why_unknown for each in distinct if each.why_unknown), "")
        return cls(digest_of([each.value for each in distinct]), why_unknown)


def checked_revision(given: object) -> str:
    """The `revision` key of an engine's extra config, which is empty if it is not set."""
    if not isinstance(given, str | None):
        raise invalid(f"revision must be a string, not {given!r}", Code.INVALID_CONFIG)
    return given or ""


def revision_in(weight_version: object) -> str:
    """The NAME in a weight version "revision=NAME", or else an empty string.

    A plain version, such as a step's number, says nothing about the weights of another run.
    """
    text = str(weight_version)
    return text.removeprefix(_VERSION_PREFIX) if text.startswith(_VERSION_PREFIX) else ""


class ModelIdentity:
    """The salt of an engine's keys. While any digest is unknown, no other engine shares it."""

    def __init__(
        self, fixed: Digest, weights: Digest, log: logging.Logger, engine_id: str | None = None
    ) -> None:
        """`fixed` is the digest of what no update changes.

        Ranks with one `engine_id`, which no other engine may ever have, keep equal salts.
        """
        self._fixed = fixed
        self._weights = weights
        self._tensors = weights.tensors
        self._is_discarded = False
        self._log = log
        self._private = engine_id or secrets.token_hex(16)
        self._has_warned = False
        self._update_salt()

    @property
    def is_shared(self) -> bool:
        return not (self._fixed.why_unknown or self._weights.why_unknown)

    def has(self, weights: Digest) -> bool:
        """Whether the engine is known to run exactly these weights."""
        return weights == self._weights and not weights.why_unknown

    def reload(self, weights: Digest) -> None:
        """The engine has loaded a checkpoint over its weights."""
        if self.has(weights):
            return
        has_all = self._is_discarded or (self._tensors and weights.tensors == self._tensors)
        # A tensor that is not loaded keeps its old values.
        self._set(weights if has_all else Digest.join([self._weights, weights]))

    def vouch(self, revision: str) -> None:
        self._set(Digest.vouched(revision))

    def lose_track(self, cause: str) -> None:
        """Records that the weights may have changed in an unknown way."""
        self._set(Digest.unknown(cause))

    def renew_private_salt(self) -> None:
        """Replaces the private salt, so that blocks saved under the old one are never hit again."""
        self._update_salt(warn=False)

    def discard(self) -> None:
        """The engine has freed its weights, so the next checkpoint is all that it has."""
        self._set(Digest.unknown("the engine has discarded its weights"), warn=False)
        self._is_discarded = True

    def _set(self, weights: Digest, *, warn: bool = True) -> None:
        self._weights = weights
        self._is_discarded = False
        self._update_salt(warn=warn)

    def _update_salt(self, *, warn: bool = True) -> None:
        self._private = digest_of(self._private)
        self.private_salt = bytes.fromhex(digest_of("private", self._private))[:16]
        """A salt that only this engine has, and that changes with each update."""
        shared = bytes.fromhex(digest_of(self._fixed.value, self._weights.value))[:16]
        self.salt = shared if self.is_shared else self.private_salt
        if warn and not self.is_shared and not self._has_warned:
            self._has_warned = True
            self._log.warning(
                "kvactor cannot tell which model this engine runs: %s. So it shares no blocks "
                "with other engines or with its next start. To vouch for the weights, set "
                '"revision" in the extra config, or after a live update set the weight version '
                'to "%sNAME".',
                self._weights.why_unknown or self._fixed.why_unknown,
                _VERSION_PREFIX,
            )
