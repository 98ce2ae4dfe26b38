"""Finds the files that an engine has loaded, and makes sure that they are still those."""

import contextlib
import json
import os
import re
import stat
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from .files import Stamp, file_digest
from .model import Digest, digest_of

_WEIGHTS = (".safetensors", ".bin", ".pt", ".pth", ".gguf", ".ckpt", ".npy", ".npz")
_INDEX = ".index.json"
_SETTINGS = (".json", ".py", ".yaml", ".yml")

# The keys cover the tokens, so what only makes or picks tokens has no effect. Nor has a trainer's
# state, or a copy of the model for another program.
_FILES_WITHOUT_EFFECT = re.compile(
    r"(tokenizer|tokenizer_config|vocab|added_tokens|special_tokens_map|chat_template"
    r"|generation_config|trainer_state|\w+_results)\.json"
    r"|training_args\.bin|optimizer\.(pt|bin)|scheduler\.pt|rng_state\w*\.pth|\..*"
)
_FOLDERS_WITHOUT_EFFECT = re.compile(
    r"checkpoint-\d+|global_step\d+|runs|wandb|original|onnx|openvino|metal|__pycache__|\..*"
)
_MOST_ENTRIES = 20_000
_LARGEST_HEADER_BYTES = 100_000_000

_LOAD_FORMATS_OF_PLAIN_FILES = {
    "auto",
    "bitsandbytes",
    "fastsafetensors",
    "gguf",
    "hf",
    "instanttensor",
    "layered",
    "mistral",
    "pt",
    "runai_streamer",
    "runai_streamer_sharded",
    "safetensors",
    "sharded_state",
}


@dataclass(frozen=True)
class ModelLocation:
    """A model or an adapter, as an engine was told to load it."""

    name: str
    """A folder, a file, or a repository of the Hugging Face hub."""
    since_ns: int
    """A time before the engine began to read the files. Those changed since cannot be trusted."""
    revision: str | None = None
    download_dir: str | None = None
    """Where the engine keeps weights from the hub, if not in the hub's own cache."""
    load_format: str = "auto"


class NotFound(OSError):
    """The model or adapter has no files on this host."""


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    stamps: Mapping[str, Stamp]
    """By path within the folder."""

    @classmethod
    def find(cls, location: ModelLocation, cache_dir: str | None = None) -> Self:
        """Raises `OSError` unless these are the files that were there when the engine read them."""
        path = Path(os.path.expanduser(location.name)).absolute()
        is_local = bool(location.name) and path.exists()
        if not is_local:
            path = _snapshot(location, cache_dir)
        folder, names = (path, _list(path)) if path.is_dir() else (path.parent, [path.name])
        stamps = {name: Stamp.of(folder / name) for name in names}
        files = [folder / name for name in names]
        if not is_local:
            # The engine itself may just have downloaded them. A download ends by making a link.
            files = [file for file in files if not _is_as_linked(file)]
        _check_unchanged(files, location.since_ns)
        return cls(folder, stamps)

    def weights(self) -> Digest:
        names = [name for name in self.stamps if not _is_settings(name)]
        if all(name.endswith(_INDEX) for name in names):
            raise NotFound(f"{self.folder} has no file of weights")
        return Digest(self._digest(names), tensors=self._tensor_names(names))

    def settings(self) -> Digest:
        """The configuration, the preprocessors' and the model's own code."""
        return Digest(self._digest(list(filter(_is_settings, self.stamps))))

    def whole(self) -> Digest:
        return Digest(digest_of(self.weights().value, self.settings().value))

    def _digest(self, names: list[str]) -> str:
        return digest_of([(n, file_digest(self.folder / n, self.stamps[n])) for n in names])

    def _tensor_names(self, names: list[str]) -> str:
        tensors: set[str] = set()
        for name in names:
            if name.endswith(".safetensors"):
                with (self.folder / name).open("rb") as file:
                    size_bytes = int.from_bytes(file.read(8), "little")
                    if size_bytes > _LARGEST_HEADER_BYTES:
                        return ""
                    try:
                        tensors.update(json.loads(file.read(size_bytes)))
                    except (TypeError, ValueError):
                        return ""
        return digest_of(sorted(tensors - {"__metadata__"})) if tensors else ""


def weights_of(location: ModelLocation) -> Digest:
    if location.load_format not in _LOAD_FORMATS_OF_PLAIN_FILES:
        return Digest.unknown(f"the load format {location.load_format!r} does not read plain files")
    try:
        found = Checkpoint.find(location, location.download_dir).weights()
    except OSError as error:
        return Digest.unknown(str(error))
    # A folder may hold the weights in several forms, and the format picks one.
    return Digest(digest_of(found.value, location.load_format), tensors=found.tensors)


def settings_of(location: ModelLocation, *, may_be_missing: bool = False) -> Digest:
    try:
        return Checkpoint.find(location).settings()
    except OSError as error:
        is_excused = may_be_missing and isinstance(error, NotFound)
        return Digest("missing") if is_excused else Digest.unknown(str(error))


def code_repositories(config: Mapping[str, object]) -> list[str]:
    """Other repositories, from which a model's configuration takes remote code."""
    return sorted(set(re.findall(r'"([^"]+)--[^"]+"', json.dumps(config.get("auto_map")))))


def _is_settings(name: str) -> bool:
    return name.endswith(_SETTINGS) and not name.endswith(_INDEX)


def _snapshot(location: ModelLocation, cache_dir: str | None) -> Path:
    from huggingface_hub import constants  # Every engine has it.

    repository = Path(
        os.path.expanduser(cache_dir or constants.HF_HUB_CACHE),
        "--".join(["models", *location.name.split("/")]),
    ).absolute()
    # vLLM pins a branch to its commit before it loads anything.
    commit = str(getattr(location.revision, "resolved", None) or location.revision or "main")
    if (branch := repository / "refs" / commit).is_file():
        commit = branch.read_text().strip()
        # A first download writes the branch too, and leaves no doubt about the commit.
        if len(list(repository.glob("snapshots/*"))) > 1:
            _check_unchanged([branch], location.since_ns)
    if not (snapshot := repository / "snapshots" / commit).is_dir():
        raise NotFound(f"{location.name!r} is neither a local path nor a download from the hub")
    return snapshot


def _is_as_linked(file: Path) -> bool:
    return file.is_symlink() and file.stat().st_ctime_ns <= file.lstat().st_ctime_ns


def _list(folder: Path) -> list[str]:
    names: set[str] = set()
    entries = 0
    for parent, folders, files in os.walk(folder, followlinks=True):
        entries += len(folders) + len(files)
        if entries > _MOST_ENTRIES:
            raise OSError(f"{folder} has more than {_MOST_ENTRIES} files and folders")
        folders[:] = [name for name in folders if not _FOLDERS_WITHOUT_EFFECT.fullmatch(name)]
        for name in files:
            if name.endswith(_WEIGHTS + _SETTINGS) and not _FILES_WITHOUT_EFFECT.fullmatch(name):
                names.add(os.path.relpath(os.path.join(parent, name), folder))
    for index in [name for name in names if name.endswith(_INDEX)]:
        # An index may name files anywhere. It may also be left over, and name files that are gone.
        with contextlib.suppress(AttributeError, KeyError, TypeError, ValueError):
            for shard in set(json.loads((folder / index).read_bytes())["weight_map"].values()):
                name = os.path.join(os.path.dirname(index), shard)
                if (folder / name).is_file():
                    names.add(name)
    return sorted(names)


def _check_unchanged(files: list[Path], since_ns: int) -> None:
    for step in {step for file in files for step in _route(file)}:
        found = step.lstat()
        has_changed = found.st_ctime_ns > since_ns
        if has_changed and stat.S_ISDIR(found.st_mode):
            # A new entry sets both of a folder's times. A move sets only its ctime, and gives its
            # parent a new entry.
            has_moved = found.st_ctime_ns != found.st_mtime_ns
            has_changed = has_moved and step.parent.stat().st_mtime_ns > since_ns
        if has_changed:
            raise OSError(f"{step} has changed since the engine began to load it")


def _route(path: Path) -> Iterator[Path]:
    """Every folder and link on the way to a file, and the file."""
    for step in (*path.parents, path):
        yield step
        if step.is_symlink():
            yield from _route(step.parent / step.readlink())
