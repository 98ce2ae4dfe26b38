"""A `vllm serve` on loopback, and a client of its OpenAI API."""

import contextlib
import importlib.metadata
import json
import os
import socket
import subprocess
import sys
import threading
import time
import urllib.request
from typing import NamedTuple

import psutil

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TIMEOUT = 900
ENVIRONMENT = {
    "GLOO_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "1",
    "VLLM_CPU_KVCACHE_SPACE": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_NO_USAGE_STATS": "1",
}
# A loaded machine must not turn hits into timeouts.
TIMEOUTS = dict.fromkeys(("match", "load", "save", "peer", "join"), "60s")


class Answer(NamedTuple):
    cached_tokens: int
    text: str
    tokens: list
    log_probability: float


class Process:
    """A program whose output is kept, and which is ready once it has printed `ready_line`."""

    def __init__(self, command, ready_line, environment=None):
        self.lines = []
        self._ready_line = ready_line
        self._has_ended = False
        self._news = threading.Condition()
        self.process = subprocess.Popen(
            command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        threading.Thread(target=self._read, daemon=True).start()

    @property
    def output(self):
        return "".join(self.lines)

    def has_started(self):
        return self.prints(self._ready_line)

    def prints(self, text):
        """Waits until it has printed that, or has ended."""
        with self._news:
            self._news.wait_for(lambda: self._has_ended or text in self.output, TIMEOUT)
        return text in self.output

    def stop(self):
        if self.process.poll() is not None:
            return
        family = [parent := psutil.Process(self.process.pid), *parent.children(recursive=True)]
        parent.terminate()
        for survivor in psutil.wait_procs(family, timeout=60)[1]:
            survivor.kill()
        self.process.wait()

    def kill(self):
        family = [parent := psutil.Process(self.process.pid), *parent.children(recursive=True)]
        for member in family:
            member.kill()
        psutil.wait_procs(family, timeout=60)
        self.process.wait()

    def _read(self):
        for line in self.process.stdout:
            with self._news:
                self.lines.append(line)
                self._news.notify_all()
        with self._news:
            self._has_ended = True
            self._news.notify_all()


class Replica(Process):
    def __init__(self, model, extra_config, scratch, flags=(), role="kv_both"):
        transfer = {
            "kv_connector": "KvactorConnector",
            "kv_connector_module_path": "kvactor.vllm",
            "kv_role": role,
            "kv_connector_extra_config": extra_config,
        }
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self._port = probe.getsockname()[1]
        command = [sys.executable, "-m", "vllm.entrypoints.cli.main", "serve", str(model)]
        command += ["--kv-transfer-config", json.dumps(transfer), "--served-model-name", "base"]
        command += ["--host", "127.0.0.1", "--port", str(self._port)]
        command += ["--dtype", "float32", "--enforce-eager", "--gpu-memory-utilization", "0.1"]
        command += ["--max-model-len", "1024", "--max-num-seqs", "2"]
        command += ["--enable-prompt-tokens-details"]
        command += flags
        environment = os.environ | ENVIRONMENT
        environment |= {"VLLM_SERVER_DEV_MODE": "1", "VLLM_ALLOW_RUNTIME_LORA_UPDATING": "True"}
        environment["PYTHONPATH"] += os.pathsep + str(_name_the_cpu_build_vllm(scratch))
        environment["XDG_CACHE_HOME"] = str(scratch / "cache")
        super().__init__(command, "Application startup complete", environment)

    def has_started(self):
        """The server prints its line just before it listens, and says nothing once it does."""
        if not super().has_started():
            return False
        end = time.monotonic() + TIMEOUT
        while self.process.poll() is None and time.monotonic() < end:
            with contextlib.suppress(ConnectionRefusedError):
                socket.create_connection(("127.0.0.1", self._port)).close()
                return True
            time.sleep(0.01)
        return False

    def post(self, path, **body):
        return self._call(path, json.dumps(body).encode())

    def complete(self, prompt, **options):
        """Takes token ids, and gives the whole reply."""
        settings = {"temperature": 0, "ignore_eos": True, "return_token_ids": True, **options}
        return json.loads(self.post("/v1/completions", model="base", prompt=prompt, **settings))

    def counter(self, name):
        lines = self._call("/metrics", None).decode().splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(name))

    def _call(self, path, data):
        request = urllib.request.Request(
            f"http://127.0.0.1:{self._port}{path}", data, {"Content-Type": "application/json"}
        )
        without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with without_proxy.open(request, timeout=TIMEOUT) as reply:
            return reply.read()

    def chat(self, messages, model="base", **options):
        settings = {"temperature": 0, "max_tokens": 6, "logprobs": True, **options}
        reply = json.loads(
            self.post("/v1/chat/completions", model=model, messages=messages, **settings)
        )
        (choice,) = reply["choices"]
        steps = choice["logprobs"]["content"]
        return Answer(
            (reply["usage"].get("prompt_tokens_details") or {}).get("cached_tokens", 0),
            choice["message"]["content"],
            [step["token"] for step in steps],
            sum(step["logprob"] for step in steps),
        )

    def reset(self):
        """Empties vLLM's own cache, so that the next hit is kvactor's. It waits for the saves."""
        self.post("/reset_prefix_cache")


def _name_the_cpu_build_vllm(scratch):
    """`vllm serve` looks its version up under the name of the official package."""
    version = importlib.metadata.version("vllm-cpu").partition("+")[0] + "+cpu"
    folder = scratch / "packages" / f"vllm-{version}.dist-info"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "METADATA").write_text(f"Metadata-Version: 2.1\nName: vllm\nVersion: {version}\n")
    return folder.parent
