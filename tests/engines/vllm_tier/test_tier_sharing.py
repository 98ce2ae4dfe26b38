"""Engines that share chunks, and the commands of docs/vllm-tier.md as they stand there."""

import json
import re
import shlex
import socket
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

import pytest
from tier_rig import prompt

from kvactor import Runtime

TOKENS = prompt(1, 100)
PAGE = (Path(__file__).parents[3] / "docs" / "vllm-tier.md").read_text()
ALONE, BESIDE_A_KEEPER = re.findall(r"--kv-transfer-config '(.*?)'", PAGE, re.DOTALL)


@pytest.fixture
def keeper(surroundings):
    (line,) = re.findall(r"^(kvactor serve .*) &$", PAGE, re.MULTILINE)
    command = [sys.executable, "-m", *shlex.split(line.replace("32GiB", "64MiB")), "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline().startswith("{")
            yield process
        finally:
            process.terminate()


def test_the_first_command_keeps_its_chunks_across_a_restart(start):
    engine = start(transfer=json.loads(ALONE))
    assert engine.serve(TOKENS) == 0
    engine.flush()
    engine.stop()
    assert start(transfer=json.loads(ALONE)).serve(TOKENS) == 96


def test_engines_without_pools_share_through_the_pages_keeper(keeper, start):
    first, second = (start(transfer=json.loads(BESIDE_A_KEEPER)) for _ in range(2))
    assert [first.serve(TOKENS), second.serve(longer := TOKENS + prompt(2, 50))] == [0, 96]
    assert first.serve(longer) == 144
    assert first.counts["kvactor_tier_loaded_chunks", "peer"] == 3


def test_engines_share_through_a_leader_on_another_host(start, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    subprocess.run([sys.executable, "-m", "kvactor", "keygen", "cluster.pem"], check=True)
    monkeypatch.setenv("KVACTOR_CLUSTER_CREDENTIAL", "cluster.pem")
    # Nodes with different folders count as being on different hosts.
    with (
        tempfile.TemporaryDirectory() as folder,
        Runtime(memory={"size": "16MiB"}, cluster={"listen": address, "folder": folder}),
    ):
        tier = {"memory": {"size": 0}, "cluster": {"leader": address, "staging": "4MiB"}}
        first, second = start(tier=tier), start(tier=tier)
        assert [first.hit(TOKENS), second.hit(TOKENS)] == [0, 96]
        assert second.node.runtime.statistics().cluster.received_bytes > 0


def test_data_parallel_engines_share_chunks_and_have_a_folder_each(start):
    server = uuid.uuid4()

    def replica(index):
        def adjust(config):
            config.parallel_config.data_parallel_index = index
            config.kv_transfer_config.engine_id = f"{server}_dp{index}"

        return start(tier={"disk": {"path": "kv", "size": "64MiB"}}, adjust=adjust)

    engines = [replica(0), replica(1)]
    assert [engine.hit(TOKENS) for engine in engines] == [0, 96]
    assert all(engine.node.is_fully_started.is_set() for engine in engines)
    assert sorted(folder.name for folder in Path("kv").iterdir()) == ["dp0", "dp1"]
