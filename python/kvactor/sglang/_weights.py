"""Which weights, configuration and adapters the server runs, through its updates."""

import json
import logging
import os
import secrets
import threading
import time
import weakref
from collections.abc import Mapping
from typing import Any

import psutil
from sglang.srt.runtime_context import get_context, get_parallel, publish_role

from .._identity.checkpoint import (
    Checkpoint,
    ModelLocation,
    code_repositories,
    settings_of,
    weights_of,
)
from .._identity.model import Digest, ModelIdentity, digest_of, revision_in

_log = logging.getLogger(__package__)

# With any of these, weights come from elsewhere than the model's own files.
_OTHER_SOURCES = (
    "checkpoint_engine_wait_weights_before_ready",
    "decrypted_config_file",
    # One rank may fetch experts again or join late, and the other ranks are never told.
    "elastic_ep_backend",
    "modelopt_checkpoint_restore_path",
)

followed: "weakref.WeakSet[Weights]" = weakref.WeakSet()
"""The objects that `_hooks` reports each update to."""
_of_this_scheduler: "dict[str, Weights]" = {}


def weights_of_server(revision: str) -> "Weights":
    if publish_role() != "scheduler":
        # This process has loaded no model, so the files are all that there is to know.
        return Weights(revision, time.time_ns())
    # A backend can be detached and attached again, and the weights can change in between.
    if revision not in _of_this_scheduler:
        at_launch = get_context().server_args.resolved_dict()["hicache_storage_backend"]
        is_late = bool(_of_this_scheduler) or not at_launch
        started_ns = int(psutil.Process().create_time() * 1e9)
        _of_this_scheduler[revision] = Weights(revision, started_ns, is_late=is_late)
    return _of_this_scheduler[revision]


class Weights:
    """Tracks the server's weights, and so the salt of its keys.

    The scheduler's thread reports updates, and the storage threads ask for the salt.
    """

    def __init__(self, revision: str, since_ns: int, *, is_late: bool = False) -> None:
        arguments = self._arguments = get_context().resolved_server_args_dict()
        if revision:
            weights = Digest.vouched(revision)
        elif is_late:
            weights = Digest.unknown("the backend was attached after the server had started")
        else:
            weights = self._read(arguments["model_path"], arguments["load_format"], since_ns)
        self._at_launch = weights
        fixed = _fixed(arguments, since_ns, is_vouched=bool(revision))
        # With MLA one rank saves for all, so the ranks of a replica need the same private keys.
        run = os.environ.get("SGLANG_RUN_ID") or secrets.token_hex(16)
        replica = get_parallel().dp_rank if arguments["dp_size"] > 1 else 0
        self._identity = ModelIdentity(fixed, weights, _log, f"{run} {replica}")
        self._lock = threading.RLock()
        self._overrides_seen = len(get_context().overrides_log())
        self._awaits_version = False
        self._is_loading_part = False
        self._has_unnamed_update = False
        self._has_stale_pages = False
        self.is_switching_role = False
        self.is_recovering_experts = False
        followed.add(self)

    def salt(self) -> bytes:
        with self._lock:
            self._read_overrides()
            # Until SGLang flushes its cache, it can back up pages that older weights computed.
            return self._identity.private_salt if self._has_stale_pages else self._identity.salt

    def will_change(self) -> None:
        with self._lock:
            self._read_overrides()
            self._has_stale_pages = self._awaits_version = self._has_unnamed_update = True
            self._is_loading_part = False

    def lose_track(self, cause: str) -> None:
        with self._lock:
            self.will_change()
            self._identity.lose_track(cause)

    def reloaded(self, path: str, load_format: object, since_ns: int) -> None:
        weights = Digest.unknown("the files of an update could not be read")
        try:
            weights = self._read(path, load_format, since_ns)
        finally:
            with self._lock:
                self._identity.reload(weights)

    def vouches_for(self, path: str, load_format: object) -> bool:
        """With elastic EP, the launch's revision also says that the model's files do not change."""
        arguments = self._arguments
        with self._lock:
            self._read_overrides()
            return (
                bool(arguments.get("elastic_ep_backend"))
                and path == arguments["model_path"]
                and _format_name(load_format) == _format_name(arguments["load_format"])
                and self._identity.has(self._at_launch)
            )

    def will_reload_in_part(self) -> None:
        with self._lock:
            self._read_overrides()
            self._is_loading_part = True

    def reloaded_in_part(self, path: str, load_format: object, since_ns: int) -> None:
        """Records a reload of some tensors. Which is unknown, so only equal files are harmless."""
        is_unchanged = False
        try:
            is_unchanged = self.vouches_for(path, load_format) or self._identity.has(
                self._read(path, load_format, since_ns)
            )
        finally:
            with self._lock:
                self._read_overrides()
                self._is_loading_part = False
                if not is_unchanged:
                    self.lose_track("it has loaded some of its tensors from files that may differ")

    def released(self) -> None:
        """SGLang has given up the weights' memory, and may have kept a copy."""
        arguments = self._arguments
        if arguments["enable_memory_saver"] and not arguments["enable_weights_cpu_backup"]:
            with self._lock:
                self._identity.discard()

    def leave_old_pages(self) -> None:
        with self._lock:
            self._read_overrides()
            self._identity.lose_track("its stored pages could not be erased")

    def flushed(self) -> None:
        with self._lock:
            self._read_overrides()
            if self._has_stale_pages:
                # The stale pages were saved under the private salt, which unknown weights go on
                # using.
                self._identity.renew_private_salt()
            self._has_stale_pages = False

    def _read_overrides(self) -> None:
        """SGLang logs each new weight version among the overrides of its arguments."""
        log = get_context().overrides_log()
        news, self._overrides_seen = log[self._overrides_seen :], len(log)
        for _, fields in news:
            if "model_path" in fields and not (self._awaits_version or self._is_loading_part):
                self._identity.lose_track("it has loaded weights in a way that kvactor cannot see")
            if "weight_version" not in fields:
                continue
            if revision := revision_in(fields["weight_version"]):
                before = self._identity.salt
                self._identity.vouch(revision)
                # A new name without a known update stands for a write from outside.
                if self._identity.salt != before and not self._has_unnamed_update:
                    self._has_stale_pages = True
                self._has_unnamed_update = False
            elif not self._awaits_version:
                self._identity.lose_track("its weight version has changed without a known update")
            self._awaits_version = False

    def _read(self, path: str, load_format: object, since_ns: int) -> Digest:
        arguments = self._arguments
        load_format = _format_name(load_format)
        if other := next((name for name in _OTHER_SOURCES if arguments.get(name)), None):
            return Digest.unknown(f"it runs with {other}")
        if arguments.get("weight_cache_mode") == "client":
            return Digest.unknown("it takes its weights from a daemon")
        if load_format == "dummy":
            return Digest(digest_of("dummy"))
        revision, download_dir = arguments["revision"], arguments["download_dir"]
        return weights_of(ModelLocation(path, since_ns, revision, download_dir, load_format))


def _format_name(load_format: object) -> str:
    return str(getattr(load_format, "value", load_format) or "auto")


def _fixed(arguments: Mapping[str, Any], since_ns: int, *, is_vouched: bool) -> Digest:
    """What no update changes: the configuration and code, a draft model, and the first adapters."""
    main = ModelLocation(arguments["model_path"], since_ns, arguments["revision"])
    locations = [main]
    parts = []
    if draft := arguments["speculative_draft_model_path"]:
        revision = arguments["speculative_draft_model_revision"]
        locations.append(ModelLocation(draft, since_ns, revision, arguments["download_dir"]))
        parts += [] if is_vouched else [weights_of(locations[-1])]
    if arguments["trust_remote_code"]:
        locations += [ModelLocation(name, since_ns) for name in code_repositories(_config_of(main))]
    if scales := arguments.get("quantization_param_path"):
        locations.append(ModelLocation(scales, since_ns))
    parts += [settings_of(location, may_be_missing=is_vouched) for location in locations]
    # These adapters' ids follow from their names and paths. One that is loaded later has a random
    # id. A page's hash does not tell whose it is, so they count for every page.
    for adapter in arguments.get("lora_paths") or ():
        parts.append(_adapter(adapter, since_ns))
    return Digest.join(parts)


def _config_of(location: ModelLocation) -> Mapping[str, object]:
    try:
        return dict(json.loads((Checkpoint.find(location).folder / "config.json").read_bytes()))
    except (OSError, ValueError):
        return {}  # `settings_of` reports what is wrong with the files.


def _adapter(given: Any, since_ns: int) -> Digest:
    name, path = _name_and_path(given)
    try:
        return Digest(digest_of(name, Checkpoint.find(ModelLocation(path, since_ns)).whole().value))
    except OSError as error:
        return Digest.unknown(f"the adapter {name!r} cannot be read: {error}")


def _name_and_path(adapter: Any) -> tuple[str, str]:
    """SGLang gives an adapter as it was typed until it has checked it, and then as a record."""
    if isinstance(adapter, str):
        name, _, path = adapter.partition("=")
        return name, path or name
    if isinstance(adapter, Mapping):
        return adapter["lora_name"], adapter["lora_path"]
    return adapter.lora_name, adapter.lora_path
