"""The recipe of docs/vllm.md: two `vllm serve` replicas of a real model, and a keeper.

Each test has a chat of its own, and leaves the replicas with equal weights.
"""

import json
import os
import socket
import struct
import uuid

import pytest
import torch
from fleet import running_fleet
from replica import MODEL, TIMEOUTS
from safetensors.torch import save_file

import kvactor

BLOCK = 128


@pytest.fixture(scope="module")
def fleet():
    with running_fleet(MODEL, ["--enable-lora", "--max-lora-rank", "8"]) as fleet:
        fleet.restart("first", "second")
        yield fleet


def chat_about(topic):
    """Its prompt has two whole blocks."""
    notes = " ".join(f"Note {n} on {topic} is about day {n * 7}." for n in range(20))
    return [{"role": "user", "content": f"{notes} What do the notes have in common?"}]


def ask(replica, chat, cached_tokens, **options):
    """Checks the hit, and that the answer is the one that the engine computes without any."""
    answer = replica.chat(chat, **options)
    # Nothing is cached under a new salt.
    uncached = replica.chat(chat, cache_salt=uuid.uuid4().hex, **options)
    replica.reset()
    assert (answer.cached_tokens, uncached.cached_tokens) == (cached_tokens, 0)
    assert answer.tokens == uncached.tokens
    assert answer.log_probability == pytest.approx(uncached.log_probability, abs=2e-3)
    return answer


def differ(before, after):
    return before.log_probability != pytest.approx(after.log_probability, abs=2e-2)


def change_one_value(model, layer):
    """Sets one bfloat16 of a layer's values to 64, and keeps the file's size and mtime."""
    path = model / "model.safetensors"
    before = path.stat()
    with path.open("r+b") as file:
        (header_bytes,) = struct.unpack("<Q", file.read(8))
        tensor = json.loads(file.read(header_bytes))[
            f"model.layers.{layer}.self_attn.v_proj.weight"
        ]
        file.seek(8 + header_bytes + tensor["data_offsets"][0] + 2 * 12_345)
        file.write(struct.pack("<f", 64)[2:])
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def write_adapter(folder, seed):
    folder.mkdir(exist_ok=True)
    settings = {"peft_type": "LORA", "r": 8, "lora_alpha": 8, "target_modules": ["v_proj"]}
    (folder / "adapter_config.json").write_text(json.dumps(settings))
    chance = torch.Generator().manual_seed(seed)
    tensors = {
        f"base_model.model.model.layers.{layer}.self_attn.v_proj.lora_{half}.weight": 0.1
        * torch.randn(shape, generator=chance)
        for layer in range(4)
        for half, shape in (("A", (8, 576)), ("B", (192, 8)))
    }
    save_file(tensors, folder / "adapter_model.safetensors")


def test_a_chat_hits_across_replicas_and_restarts(fleet):
    chat = chat_about("tides")
    answer = ask(fleet.first, chat, 0)
    chat += [{"role": "assistant", "content": answer.text}, *chat_about("moons")]
    answer = ask(fleet.second, chat, 2 * BLOCK)
    chat += [{"role": "assistant", "content": answer.text}, {"role": "user", "content": "Why?"}]
    fleet.restart("first")
    ask(fleet.first, chat, 4 * BLOCK)
    assert fleet.first.output.count("kvactor: pool 0 MiB, disk none, cluster prod") == 1


def test_a_pause_a_sleep_and_a_reset_harm_neither_replica(fleet):
    chat = chat_about("pauses")
    ask(fleet.first, chat, 0)
    for path in (
        "/pause",
        "/resume",
        "/sleep",
        "/wake_up",
        "/reset_prefix_cache?reset_external=true",
    ):
        fleet.first.post(path)
    ask(fleet.second, chat, 2 * BLOCK)
    ask(fleet.first, chat, 2 * BLOCK)
    ask(fleet.first, later := chat_about("naps"), 0)
    ask(fleet.second, later, 2 * BLOCK)


def test_an_adapter_that_is_replaced_in_place_misses(fleet):
    def load(replica, **options):
        adapter = {"lora_name": "tuned", "lora_path": str(folder), **options}
        replica.post("/v1/load_lora_adapter", **adapter)

    chat, folder = chat_about("adapters"), fleet.folder / "adapter"
    write_adapter(folder, seed=1)
    load(fleet.first)
    load(fleet.second)
    before = ask(fleet.first, chat, 0, model="tuned")
    write_adapter(folder, seed=2)
    load(fleet.first, load_inplace=True)
    assert differ(before, ask(fleet.first, chat, 0, model="tuned"))
    assert ask(fleet.second, chat, 2 * BLOCK, model="tuned").tokens == before.tokens
    load(fleet.second, load_inplace=True)
    assert differ(before, ask(fleet.second, chat, 2 * BLOCK, model="tuned"))


def test_reloaded_weights_miss_and_are_then_shared_again(fleet):
    chat = chat_about("reloads")
    before = ask(fleet.first, chat, 0)
    change_one_value(fleet.model, layer=3)
    fleet.first.post("/collective_rpc", method="reload_weights")
    fleet.first.reset()
    after = ask(fleet.first, chat, 0)
    assert differ(before, after)
    assert not differ(before, ask(fleet.second, chat, 2 * BLOCK))
    fleet.second.post("/collective_rpc", method="reload_weights")
    fleet.second.reset()
    assert not differ(after, ask(fleet.second, chat, 2 * BLOCK))


def test_one_changed_value_misses_after_a_restart(fleet):
    chat = chat_about("values")
    before = ask(fleet.first, chat, 0)
    change_one_value(fleet.model, layer=7)
    fleet.restart("first")
    assert differ(before, ask(fleet.first, chat, 0))
    # A replica that reloads the same files shares with one that started on them.
    fleet.second.post("/collective_rpc", method="reload_weights")
    ask(fleet.second, chat, 2 * BLOCK)


# With either flag, vLLM itself would import the connector only after the load.
@pytest.mark.parametrize("flag", ["--disable", "--no-disable"])
def test_a_mistake_in_the_configuration_stops_the_start_before_the_model_loads(fleet, flag):
    replica = fleet.start_replica(f"{flag}-hybrid-kv-cache-manager", memory={"siez": "1GiB"})
    assert not replica.has_started()
    assert 'the nearest known key is "memory.size"' in replica.output
    assert "EngineCore" not in replica.output


def test_a_replica_serves_without_its_leader_and_its_disk_and_takes_both_later(fleet):
    disk = fleet.folder / "held"
    with socket.socket() as silent, kvactor.Runtime(disk={"path": disk / "dp0-pp0-tp0"}):
        silent.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        cluster = {"leader": address, "folder": str(fleet.folder / "other")}
        replica = fleet.start_replica(
            cluster=cluster,
            memory={"size": "256MiB"},
            disk={"path": str(disk)},
            timeouts=TIMEOUTS | {"join": "1s", "match": "2s", "save": "10s"},
        )
        assert replica.has_started(), replica.output
        assert replica.chat(chat_about("trouble")).cached_tokens == 0
        assert "serves without its disk" in replica.output
    with kvactor.Runtime(cluster=cluster | {"listen": address}, timeouts=TIMEOUTS):
        assert replica.prints(f"disk 16.0 GiB in {disk}"), replica.output

        def hits():
            replica.reset()
            return replica.chat(chat_about("trouble")).cached_tokens == 2 * BLOCK

        assert any(hits() for _ in range(50))
        replica.stop()


def test_an_edited_configuration_misses_after_a_restart(fleet):
    chat, path = chat_about("settings"), fleet.model / "config.json"
    before = ask(fleet.first, chat, 0)
    path.write_text(json.dumps(json.loads(path.read_text()) | {"rope_theta": 5000}))
    fleet.restart("first", "second")
    assert differ(before, ask(fleet.first, chat, 0))
    ask(fleet.second, chat, 2 * BLOCK)
