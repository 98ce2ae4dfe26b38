"""Which bytes stand behind each LoRA adapter's id.

A worker reads an adapter's files when it is told to add it, or when a request first needs it. It
reads them again if it has evicted that adapter meanwhile.
"""

import logging
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from .._identity.checkpoint import Checkpoint, ModelLocation, NotFound
from .._identity.model import digest_of

_MOST_ADAPTERS = 65_536

Label: TypeAlias = tuple[str, str]


def label_of(lora: Any) -> Label:
    """vLLM's own cache knows an adapter by its name and path, whatever its id and its bytes."""
    return lora.lora_name, lora.lora_path


class AdapterFiles(NamedTuple):
    location: ModelLocation
    checkpoint: Checkpoint
    digest: str

    def have_changed(self) -> bool:
        """Files that are gone cannot be loaded in place of the old ones, so they do not count."""
        try:
            found = Checkpoint.find(self.location)
            # On another host, equal files have other stamps.
            return found != self.checkpoint and found.whole().value != self.digest
        except NotFound:
            return False
        except OSError:
            return True


@dataclass
class Adapter:
    label: Label
    salt: int
    files: AdapterFiles | None
    """None if the files cannot be read. The salt is then random."""
    is_resident: bool
    """Whether every worker has loaded the adapter, and has had no cause to drop it since."""
    is_ambiguous: bool = False
    """Whether a worker may have either of two versions. If so, its blocks are not cached."""


class Adapters:
    def __init__(
        self, lora_config: Any, log: logging.Logger, on_change: Callable[[Label], None]
    ) -> None:
        """`on_change` gets a label that now stands for other weights."""
        self._room = getattr(lora_config, "max_cpu_loras", None) or 0
        self._settings = [
            getattr(lora_config, name, None)
            for name in ("lora_dtype", "target_modules", "enable_tower_connector_lora")
        ]
        self._log = log
        self._on_change = on_change
        self._by_id: dict[int, Adapter] = {}
        self._salts: dict[Label, int] = {}
        self._has_warned = False

    def for_request(self, lora: Any) -> Adapter | None:
        """None if the request's blocks must not be cached."""
        adapter = self._by_id.get(lora.lora_int_id)
        if adapter is None:
            return self._read(lora, time.time_ns(), is_resident=False)
        if lora.load_inplace:
            # Each step of such a request loads the files again.
            adapter.is_resident = False
            if adapter.is_ambiguous or self._differs(adapter, lora):
                return self._read(lora, time.time_ns(), is_resident=False)
        if not adapter.is_ambiguous and self._differs(adapter, lora):
            adapter.is_ambiguous = True
            self._log.warning(
                "kvactor: the files of the adapter %r have changed, and vLLM may use either "
                "version. Its blocks are not cached until it is loaded again.",
                lora.lora_name,
            )
        return None if adapter.is_ambiguous else adapter

    def added(self, lora: Any, since_ns: int) -> None:
        """The workers have answered `add_lora`, which skips an id that they have."""
        if lora.load_inplace or lora.lora_int_id not in self._by_id:
            self._read(lora, since_ns, is_resident=True)

    def removed(self, lora_id: int) -> None:
        if (adapter := self._by_id.pop(lora_id, None)) is not None:
            adapter.is_ambiguous = True  # For the requests that still run with it.

    def may_be_dropped(self) -> None:
        for adapter in self._by_id.values():
            adapter.is_resident = False

    def _differs(self, adapter: Adapter, lora: Any) -> bool:
        if adapter.label != label_of(lora):
            return True
        if adapter.files is None:
            return bool(lora.load_inplace)
        return not adapter.is_resident and adapter.files.have_changed()

    def _read(self, lora: Any, since_ns: int, *, is_resident: bool) -> Adapter | None:
        label = label_of(lora)
        location = ModelLocation(lora.lora_path, since_ns)
        try:
            checkpoint = Checkpoint.find(location)
            files = AdapterFiles(location, checkpoint, checkpoint.whole().value)
            facts = [files.digest, self._settings, getattr(lora, "is_3d_lora_weight", None)]
            salt = int(digest_of(facts)[:32], 16)
        except OSError as error:
            files, salt = None, secrets.randbits(128)
            if not self._has_warned:
                self._has_warned = True
                self._log.warning(
                    "kvactor cannot read the adapter %r, so other engines share none of its "
                    "blocks: %s",
                    lora.lora_name,
                    error,
                )
        self.removed(lora.lora_int_id)
        if max(len(self._by_id), len(self._salts)) >= _MOST_ADAPTERS:
            return None
        if self._salts.setdefault(label, salt) != salt:
            self._salts[label] = salt
            self._on_change(label)
            for older in self._by_id.values():
                older.is_ambiguous |= older.label == label
        adapter = Adapter(label, salt, files, is_resident)
        self._by_id[lora.lora_int_id] = adapter
        if len(self._by_id) > self._room:
            self.may_be_dropped()
        return adapter
