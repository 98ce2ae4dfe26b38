"""A keeper and the `vllm serve` replicas that use it."""

import contextlib
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import huggingface_hub
import torch
from replica import TIMEOUTS, Process, Replica


def save_small_model(folder):
    """A Llama with random weights and four KV heads, whose answers depend on the whole prompt."""
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(1)
    settings = LlamaConfig(
        vocab_size=1024,
        hidden_size=256,
        intermediate_size=256,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=4,
        initializer_range=0.1,
    )
    LlamaForCausalLM(settings).save_pretrained(folder)


class Fleet:
    def __init__(self, folder, model, flags):
        self.folder = folder
        self.model = folder / "model"
        self.flags = flags
        if model is None:
            save_small_model(self.model)
            self.flags = [*flags, "--skip-tokenizer-init"]
        else:
            files = huggingface_hub.snapshot_download(
                model, allow_patterns=["*.safetensors", "*.json"]
            )
            shutil.copytree(files, self.model)
        cluster = {"name": "prod", "folder": str(folder / "cluster")}
        self.config = {"memory": {"size": 0}, "cluster": cluster, "timeouts": TIMEOUTS}
        self.processes = []

    def start_keeper(self, memory=None, has_disk=True):
        settings = self.folder / "keeper.json"
        settings.write_text(
            json.dumps(self.config | {"memory": {"size": "1GiB", **(memory or {})}})
        )
        command = [sys.executable, "-m", "kvactor", "serve", "--json"]
        command += ["--disk", str(self.folder / "kv")] if has_disk else []
        self.processes.append(Process(command, "{", os.environ | {"KVACTOR_CONFIG": str(settings)}))
        assert self.processes[-1].has_started(), self.processes[-1].output

    def start_replica(self, *flags, role="kv_both", **changes):
        config, flags = self.config | changes, [*self.flags, *flags]
        self.processes.append(Replica(self.model, config, self.folder, flags, role))
        return self.processes[-1]

    def restart(self, *names):
        for name in names:
            if running := getattr(self, name, None):
                running.stop()
            setattr(self, name, self.start_replica())
        for name in names:
            assert getattr(self, name).has_started(), getattr(self, name).output


@contextlib.contextmanager
def running_fleet(model, flags, **keeper):
    """Without a model's name, it serves the small random one."""
    # A socket's path is too short for pytest's own folders.
    with tempfile.TemporaryDirectory() as folder:
        fleet = Fleet(Path(folder), model, flags)
        try:
            fleet.start_keeper(**keeper)
            yield fleet
        finally:
            for process in reversed(fleet.processes):
                process.stop()
