"""What the engines' plug-ins share: the digests of a model's files, and its salt."""

import json
import logging
import os
import random
import sys
import time
import types

import pytest

from kvactor._identity import files
from kvactor._identity.checkpoint import ModelLocation, code_repositories, settings_of, weights_of
from kvactor._identity.model import Digest, ModelIdentity, revision_in

MIB = 1 << 20
LOG = logging.getLogger("identity")


def write_weights(path, names=("k", "v"), size_bytes=64, seed=0):
    header = json.dumps(dict.fromkeys(names, {})).encode()  # noqa: RUF024
    path.parent.mkdir(parents=True, exist_ok=True)
    data = random.Random(seed).randbytes(size_bytes)
    path.write_bytes(len(header).to_bytes(8, "little") + header + data)
    return path


def flip_a_bit(path, offset):
    """Keeps the size and the mtime."""
    before = path.stat()
    with path.open("r+b") as file:
        byte = os.pread(file.fileno(), 1, offset)[0]
        os.pwrite(file.fileno(), bytes([byte ^ 1]), offset)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def now(path, **fields):
    return ModelLocation(str(path), time.time_ns(), **fields)


def begin_loading(path, clock):
    """A source whose load has begun. The file system's coarser clock has passed that time too."""
    source = now(path)
    clock.touch()
    while clock.stat().st_ctime_ns <= source.since_ns:
        clock.touch()
    return source


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    folder = write_weights(tmp_path / "models/first/model.safetensors").parent
    (folder / "config.json").write_text("{}")
    return folder


@pytest.fixture
def reads(monkeypatch):
    """The names of the files that are hashed. No ctime counts as recent."""
    names, hash_file = [], files._hash_file
    monkeypatch.setattr(files, "_RECENT_NS", 0)
    monkeypatch.setattr(
        files, "_hash_file", lambda path, stamp: names.append(path.name) or hash_file(path, stamp)
    )
    return names


def test_any_changed_bit_changes_the_digest_though_the_old_one_is_remembered(model, reads):
    path = write_weights(model / "model.safetensors", size_bytes=17 * MIB)
    offsets = [100, MIB - 1, MIB, 16 * MIB - 1, 16 * MIB, path.stat().st_size - 1]
    digests = [weights_of(now(model))]
    for offset in offsets:
        flip_a_bit(path, offset)
        digests.append(weights_of(now(model)))
    assert len({digest.value for digest in digests if not digest.why_unknown}) == len(offsets) + 1


def test_an_unchanged_file_is_read_once(model, reads):
    write_weights(model / "model.safetensors", size_bytes=MIB)
    assert weights_of(now(model)) == weights_of(now(model))
    assert reads == ["model.safetensors"]


def test_a_file_with_a_recent_ctime_is_not_remembered(model, reads, monkeypatch):
    monkeypatch.setattr(files, "_RECENT_NS", 3600 * 10**9)
    write_weights(model / "model.safetensors", size_bytes=MIB)
    assert weights_of(now(model)) == weights_of(now(model))
    assert len(reads) == 2


def test_a_damaged_or_unusable_folder_of_digests_costs_only_a_read(model, reads, tmp_path):
    write_weights(model / "model.safetensors", size_bytes=MIB)
    first = weights_of(now(model))
    (entry,) = (tmp_path / "cache/kvactor/digests").iterdir()
    entry.write_bytes(bytes(64))
    assert weights_of(now(model)) == first
    entry.unlink()
    entry.parent.rmdir()
    entry.parent.touch()
    assert weights_of(now(model)) == first
    assert len(reads) == 3


def test_only_so_many_digests_are_remembered(model, reads, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_MOST_REMEMBERED", 2)
    for number in range(4):
        write_weights(model / f"{number}.safetensors", size_bytes=MIB)
    assert not weights_of(now(model)).why_unknown
    assert len(list((tmp_path / "cache/kvactor/digests").iterdir())) == 2


@pytest.mark.parametrize(
    "name", ["more.bin", "llm/model.safetensors", "model.safetensors.index.json"]
)
def test_weights_count_wherever_they_are(model, name):
    path = write_weights(model / name)
    before = weights_of(now(model)), settings_of(now(model))
    flip_a_bit(path, 40)
    assert weights_of(now(model)).value != before[0].value
    assert settings_of(now(model)) == before[1]


def test_an_index_can_name_a_file_in_a_folder_that_is_otherwise_left_out(model):
    path = write_weights(model / "original/shard.safetensors")
    index = {"weight_map": {"k": "original/shard.safetensors"}}
    (model / "model.safetensors.index.json").write_text(json.dumps(index))
    before = weights_of(now(model))
    flip_a_bit(path, 40)
    assert weights_of(now(model)).value != before.value


@pytest.mark.parametrize("name", ["config.json", "preprocessor_config.json", "modeling_new.py"])
def test_the_configuration_and_the_code_count(model, name):
    (model / name).write_text("{}")
    before = settings_of(now(model))
    (model / name).write_text("[]")
    assert settings_of(now(model)).value != before.value


def test_a_copy_with_files_that_have_no_effect_is_the_same_model(model):
    copy = write_weights(model.with_name("copy") / "model.safetensors").parent
    for name in ("config.json", "README.md", "tokenizer.json", "optimizer.pt"):
        (copy / name).write_text("{}")
    write_weights(copy / "checkpoint-500/model.safetensors", seed=1)
    assert weights_of(now(copy)) == weights_of(now(model))
    assert settings_of(now(copy)) == settings_of(now(model))


def test_weights_that_are_not_plain_files_are_unknown(model, tmp_path):
    assert "tensorizer" in weights_of(now(model, load_format="tensorizer")).why_unknown
    (model / "model.safetensors").rename(model / "model.tensors")
    assert "no file of weights" in weights_of(now(model)).why_unknown


def move_the_link(link, first, second):
    link.unlink()
    link.symlink_to(second)


def swap_the_folders(link, first, second):
    first.rename(first.with_name("old"))
    second.rename(first)


def rewrite_the_file(link, first, second):
    flip_a_bit(first / "model.safetensors", 40)


@pytest.mark.parametrize("change", [move_the_link, swap_the_folders, rewrite_the_file])
def test_files_that_change_during_the_load_are_unknown(model, tmp_path, change):
    second = write_weights(model.with_name("second") / "model.safetensors", seed=1).parent
    (tmp_path / "current").symlink_to(model)
    (tmp_path / "outer").symlink_to("current")
    source = begin_loading(tmp_path / "outer", tmp_path / "clock")
    (model / "server.log").touch()
    assert not weights_of(source).why_unknown
    source = begin_loading(tmp_path / "outer", tmp_path / "clock")
    change(tmp_path / "current", model, second)
    assert "has changed since the engine began to load it" in weights_of(source).why_unknown
    assert not weights_of(now(tmp_path / "outer")).why_unknown


def test_a_download_during_the_load_is_known_and_an_edit_of_it_is_not(tmp_path, monkeypatch):
    hub = types.SimpleNamespace(constants=types.SimpleNamespace(HF_HUB_CACHE=str(tmp_path)))
    monkeypatch.setitem(sys.modules, "huggingface_hub", hub)
    repository = tmp_path / "models--lab--model"

    def download(commit):
        blob = write_weights(repository / "blobs" / commit, seed=commit)
        (repository / "snapshots" / commit).mkdir(parents=True)
        (repository / "snapshots" / commit / "model.safetensors").symlink_to(blob)
        (repository / "refs").mkdir(exist_ok=True)
        (repository / "refs/main").write_text(commit)
        return blob

    source = begin_loading("lab/model", tmp_path / "clock")
    blob = download("first")
    assert not weights_of(source).why_unknown
    source = begin_loading("lab/model", tmp_path / "clock")
    flip_a_bit(blob, 40)
    assert "blobs/first has changed" in weights_of(source).why_unknown
    source = begin_loading("lab/model", tmp_path / "clock")
    download("second")
    assert "refs/main has changed" in weights_of(source).why_unknown


def test_remote_code_may_come_from_other_repositories():
    classes = {"AutoModel": "lab/code--modeling.Model", "AutoConfig": "configuration.Config"}
    assert code_repositories({"auto_map": classes}) == ["lab/code"]
    assert code_repositories({}) == []


def identity(weights, engine_id=None):
    return ModelIdentity(Digest("settings"), weights, LOG, engine_id)


def test_an_unknown_model_has_keys_of_its_own_and_says_so_once(caplog):
    first, second = (identity(Digest.unknown("the cause")) for _ in range(2))
    before = first.salt
    first.lose_track("another cause")
    assert len({before, first.salt, second.salt}) == 3
    assert len(caplog.records) == 2
    assert all("the cause" in line and '"revision"' in line for line in caplog.messages)


def test_the_ranks_of_one_engine_agree_on_its_own_keys():
    ranks = [identity(Digest.unknown("cause"), "engine") for _ in range(2)]
    for rank in ranks:
        rank.lose_track("an update")
    assert ranks[0].salt == ranks[1].salt


def test_a_reload_forgets_the_old_weights_only_if_it_replaces_every_tensor(model):
    def checkpoint(seed, names=("k", "v")):
        write_weights(model / "model.safetensors", names, seed=seed)
        return weights_of(now(model))

    first, second = identity(checkpoint(1)), identity(checkpoint(2))
    for each in (first, second):
        each.reload(checkpoint(3, ["k"]))
    assert first.salt != second.salt
    first.lose_track("an update")
    for each in (first, second):
        each.reload(checkpoint(4))
    assert first.salt == second.salt == identity(checkpoint(4)).salt


def test_a_live_update_voids_the_revision_until_a_new_one_is_given():
    first, second = (identity(Digest.vouched("base")) for _ in range(2))
    before = first.salt
    assert second.salt == before
    for each in (first, second):
        each.lose_track("an update")
    assert len({before, first.salt, second.salt}) == 3
    assert revision_in("1") == ""
    first.vouch(revision_in("revision=tuned"))
    assert first.salt == identity(Digest.vouched("tuned")).salt != before


def test_a_file_is_hashed_without_threads(tmp_path, monkeypatch):
    def no_thread(_):
        raise RuntimeError("can't start new thread")

    (path := tmp_path / "model.bin").write_bytes(b"weights")
    digest = files.file_digest(path, files.Stamp.of(path))
    monkeypatch.setattr("threading.Thread.start", no_thread)
    assert files.file_digest(path, files.Stamp.of(path)) == digest
