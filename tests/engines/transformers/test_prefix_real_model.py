"""This process prefills a long prompt on a real model and saves it. Others restore it."""

import json
import os
import shutil
import socket
import subprocess
import sys
from types import SimpleNamespace

import prefix_support
import pytest
from prefix_support import REAL_MODEL, digest, generate, real_model, restore_and_generate, start
from transformers import AutoTokenizer, DynamicCache

from kvactor.transformers import PrefixCache

TOKENS = 1000
BLOCKS = TOKENS // 16


@pytest.fixture(scope="module")
def writer():
    model = real_model()
    text = " ".join(f"Room {n} holds {n * 37 % 101} crates of tea." for n in range(TOKENS))
    ids = AutoTokenizer.from_pretrained(REAL_MODEL)(text[:5000], return_tensors="pt").input_ids
    ids = ids[:, :TOKENS]
    past = DynamicCache(config=model.config)
    sequence = generate(model, ids, past).tolist()
    assert len(set(sequence[0][TOKENS:])) > 3
    return SimpleNamespace(model=model, ids=ids, past=past, sequence=sequence)


@pytest.fixture(scope="module")
def disk(writer, tmp_path_factory):
    path = tmp_path_factory.mktemp("disk")
    with start(disk={"path": path, "size": "1GiB"}) as runtime:
        prefixes = save(runtime, writer)
        assert prefixes.flush().wait().dropped_parts == 0
    return path


def save(runtime, writer):
    prefixes = PrefixCache(runtime, writer.model)
    assert prefixes.save(writer.ids, writer.past).wait().blocks == BLOCKS
    return prefixes


def restore_in_a_fresh_process(writer, **tables):
    child = subprocess.run(
        [sys.executable, prefix_support.__file__],
        input=json.dumps([tables, writer.ids.tolist()], default=str),
        env={name: value for name, value in os.environ.items() if name != "PYTHONHASHSEED"},
        stdout=subprocess.PIPE,
        text=True,
        timeout=600,
        check=True,
    )
    seen = json.loads(child.stdout)
    assert seen["restored"] == BLOCKS * 16
    assert_same_result(seen, writer)
    return seen


def assert_same_result(seen, writer):
    assert seen["digest"] == digest(writer.past, seen["restored"])
    assert seen["sequence"] == writer.sequence


def test_a_fresh_process_restores_from_disk(writer, disk):
    seen = restore_in_a_fresh_process(writer, disk={"path": disk, "size": "1GiB"})
    assert seen["disk_hits"] == BLOCKS


def test_a_fresh_process_restores_from_a_neighbour(writer, tmp_path_factory):
    cluster = {"name": "test", "folder": tmp_path_factory.mktemp("host") / "c"}
    with start(cluster=cluster, timeouts=long_timeouts()) as runtime:
        save(runtime, writer)
        seen = restore_in_a_fresh_process(writer, cluster=cluster, timeouts=long_timeouts())
    assert seen["peer_hits"] == BLOCKS
    assert seen["mapped_bytes"] > 0
    assert seen["received_bytes"] == 0


def test_a_fresh_process_restores_over_ucx(writer, tmp_path_factory):
    folder = tmp_path_factory.mktemp("hosts")
    credential = folder / "cluster.pem"
    subprocess.run([sys.executable, "-m", "kvactor", "keygen", credential], check=True)
    with socket.socket() as port:
        # It is bound and never listens, so the port is kept for the leader.
        port.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        port.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{port.getsockname()[1]}"
        both = {"leader": address, "credential": credential}
        leader = both | {"listen": address, "folder": folder / "a"}
        with start(cluster=leader, timeouts=long_timeouts()) as runtime:
            save(runtime, writer)
            member = both | {"folder": folder / "b"}
            seen = restore_in_a_fresh_process(writer, cluster=member, timeouts=long_timeouts())
    assert seen["peer_hits"] == BLOCKS
    assert seen["received_bytes"] > 0
    assert seen["mapped_bytes"] == 0


def long_timeouts():
    return prefix_support.AMPLE | {"peer": "60s", "join": "60s"}


def flip_a_bit(file, offset):
    with file.open("r+b") as opened:
        byte = os.pread(opened.fileno(), 1, offset)
        os.pwrite(opened.fileno(), bytes([byte[0] ^ 1]), offset)


@pytest.mark.parametrize("damage", [flip_a_bit, os.truncate])
def test_a_damaged_file_changes_only_the_time(writer, disk, tmp_path, damage):
    copy = shutil.copytree(disk, tmp_path / "disk")
    late_token = writer.past.layers[7].values[0, 1, TOKENS - 100].numpy().tobytes()
    [(file, offset)] = [
        (file, offset)
        for file in copy.glob("*.data")
        if (offset := file.read_bytes().find(late_token)) >= 0
    ]
    damage(file, offset)
    tables = {"disk": {"path": copy, "size": "1GiB"}}
    seen = restore_and_generate(writer.model, tables, writer.ids)
    before_it = (TOKENS - 100) // 16 * 16
    # A cut also takes the blocks that were written later, in whatever order that was.
    assert seen["restored"] == before_it if damage is flip_a_bit else seen["restored"] <= before_it
    assert_same_result(seen, writer)
