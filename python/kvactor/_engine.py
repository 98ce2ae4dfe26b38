"""What the plug-ins for serving engines share: each rank's runtime, and the weights' identity."""

import contextlib
import hashlib
import os
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from ._cache import Cache, CacheSpec
from ._errors import InvalidInput
from ._runtime import Runtime, effective_config

_WEIGHT_SUFFIXES = (".safetensors", ".bin", ".pt", ".pth", ".gguf")
_SAMPLES = 256
_SAMPLE_BYTES = 4096


def engine_config(given: Mapping[str, Any], engine: str) -> dict[str, dict[str, Any]]:
    """`given` has tables, and may name a `file`. Without a cluster, the engine gets its own."""
    tables = {name: table for name, table in given.items() if name != "file"}
    name = "engine-" + hashlib.sha256(engine.encode()).hexdigest()[:16]
    # Keys such as cluster.folder are refused until there is a cluster. Any other fault is raised
    # again below.
    with contextlib.suppress(InvalidInput):
        config = effective_config(tables, file=given.get("file"))
        if config.get("cluster"):
            return config
    cluster = tables.get("cluster") or {}
    tables["cluster"] = {"name": name, **cluster} if isinstance(cluster, Mapping) else cluster
    return effective_config(tables, file=given.get("file"))


def start_rank(config: Mapping[str, Mapping[str, Any]], rank: str) -> Runtime:
    """Each rank has the configured pool, and its own folder under the disk tier's."""
    own = dict(config)
    if disk := config.get("disk"):
        own["disk"] = {**disk, "path": os.path.join(disk["path"], rank)}
    return Runtime(own, standalone=True)


def start_scheduler(config: Mapping[str, Mapping[str, Any]]) -> Runtime:
    """It only matches, so it has no pool and no disk."""
    own = {name: table for name, table in config.items() if name != "disk"}
    own["memory"] = {"size": 0}
    own["cluster"] = {**config["cluster"], "staging": "16MiB"}
    return Runtime(own, standalone=True)


def open_cache(runtime: Runtime, spec: CacheSpec) -> Cache:
    return runtime.open(**{field.name: getattr(spec, field.name) for field in fields(spec)})


def checkpoint(model: str, revision: str | None = None) -> str:
    """Tells apart the weights that a name has stood for: a branch moves, and files are replaced.

    It is empty for what is neither local nor from the hub, such as an object store's address.
    """
    if os.path.exists(model):
        return _sample_files(Path(model))
    if commit := getattr(revision, "resolved", None):
        return str(commit)
    import huggingface_hub  # Every engine has it.

    try:
        found = huggingface_hub.try_to_load_from_cache(
            model, "config.json", revision=revision or None
        )
    except ValueError:
        return ""
    return Path(found).parent.name if isinstance(found, str) else ""


def _sample_files(path: Path) -> str:
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    weights = [file for file in files if file.suffix in _WEIGHT_SUFFIXES and file.is_file()]
    digest = hashlib.sha256()
    for file in weights:
        size = file.stat().st_size
        digest.update(os.fsencode(f"{file.name} {size}"))
        with file.open("rb", buffering=0) as opened:
            for offset in range(0, size, max(size // _SAMPLES, _SAMPLE_BYTES)):
                digest.update(os.pread(opened.fileno(), _SAMPLE_BYTES, offset))
    return digest.hexdigest()[:32] if weights else ""
