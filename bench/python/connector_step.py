"""What the vLLM connector adds to an engine's steps when nothing hits, in a whole vLLM on the CPU.

Every call of vLLM into the connector is timed, and compared with the rest of the same steps.
"""

import argparse
import functools
import json
import os
import random
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

TARGET = 0.02
PROMPT_TOKENS = 512
ANSWER_TOKENS = 128
BLOCK_TOKENS = 32

# So small a model makes the steps short, which is the hard case.
SMALL_MODEL = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "vocab_size": 1024,
    "hidden_size": 256,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 1024,
}


class Stopwatch:
    """Adds up seconds by name. A call within a timed call counts only for the inner name."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = Counter()  # type: ignore[assignment]
        self.calls: Counter[str] = Counter()
        self._inner_s = 0.0

    def watch(self, owner: object, method: str, name: str) -> None:
        original: Callable[..., Any] = getattr(owner, method)

        @functools.wraps(original)
        def timed(*arguments: Any, **options: Any) -> Any:
            outer_s, self._inner_s = self._inner_s, 0.0
            began = time.perf_counter()
            result = original(*arguments, **options)
            took = time.perf_counter() - began
            self.seconds[name] += took - self._inner_s
            self.calls[name] += 1
            self._inner_s = outer_s + took
            return result

        setattr(owner, method, timed)


def start_engine(model: str, requests: int, has_events: bool, folder: str) -> Any:
    from vllm import LLM
    from vllm.config import KVEventsConfig

    events = KVEventsConfig(True, "zmq", f"ipc://{folder}/events") if has_events else None
    return LLM(
        model,
        load_format="dummy",
        skip_tokenizer_init=True,
        dtype="float32",
        enforce_eager=True,
        block_size=BLOCK_TOKENS,
        max_model_len=1024,
        max_num_seqs=requests,
        gpu_memory_utilization=0.2,
        disable_log_stats=False,
        kv_events_config=events,
        kv_transfer_config={
            "kv_connector": "KvactorConnector",
            "kv_connector_module_path": "kvactor.vllm",
            "kv_role": "kv_both",
            "kv_connector_extra_config": {"cluster": {"folder": f"{folder}/cluster"}},
        },
    )


def watch_engine(llm: Any) -> Stopwatch:
    from vllm.distributed.kv_transfer import get_kv_transfer_group

    watch, core = Stopwatch(), llm.llm_engine.engine_core.engine_core
    halves = {
        "scheduler's half": core.scheduler.connector,
        "worker's half": get_kv_transfer_group(),
    }
    for name, connector in halves.items():
        for method, value in vars(type(connector)).items():
            if callable(value) and not method.startswith("_"):
                watch.watch(connector, method, name)
    for method in ("schedule", "update_from_output"):
        watch.watch(core.scheduler, method, "scheduler")
    watch.watch(core, "step_fn", "worker")
    return watch


def serve(llm: Any, requests: int, chance: random.Random) -> None:
    """Answers differ in length, so that requests come and go throughout."""
    from vllm import SamplingParams

    prompts = [chance.choices(range(10, 1000), k=PROMPT_TOKENS) for _ in range(requests)]
    lengths = [chance.randint(ANSWER_TOKENS // 2, ANSWER_TOKENS * 3 // 2) for _ in prompts]
    settings = [SamplingParams(temperature=0, max_tokens=n, ignore_eos=True) for n in lengths]
    llm.generate([{"prompt_token_ids": each} for each in prompts], settings, use_tqdm=False)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench connector", description=__doc__)
    parser.add_argument("--model", help="a model's folder or name; by default, a small one")
    parser.add_argument("--requests", type=int, default=32, help="how many run at once")
    parser.add_argument("--events", action="store_true", help="publish KV events too")
    options = parser.parse_args()
    os.environ |= {"VLLM_ENABLE_V1_MULTIPROCESSING": "0", "VLLM_LOGGING_LEVEL": "ERROR"}
    os.environ |= {"VLLM_CPU_KVCACHE_SPACE": "2", "VLLM_CPU_OMP_THREADS_BIND": "nobind"}
    os.environ |= {"OMP_NUM_THREADS": "1", "VLLM_NO_USAGE_STATS": "1"}
    os.environ |= {"GLOO_SOCKET_IFNAME": "lo", "VLLM_HOST_IP": "127.0.0.1"}
    with tempfile.TemporaryDirectory() as folder:
        with open(f"{folder}/config.json", "w") as file:
            json.dump(SMALL_MODEL, file)
        llm = start_engine(options.model or folder, options.requests, options.events, folder)
        chance = random.Random(1)
        serve(llm, options.requests, chance)
        watch = watch_engine(llm)
        serve(llm, max(4 * options.requests, 16), chance)
    steps = watch.calls["worker"]
    for name, seconds in sorted(watch.seconds.items()):
        print(f"{name:18}{seconds / steps * 1e6:10.1f} us in each of {steps} steps")
    added = watch.seconds["scheduler's half"] + watch.seconds["worker's half"]
    share = added / (watch.seconds["scheduler"] + watch.seconds["worker"])
    print(f"The connector adds {share:.2%}. The target is below {TARGET:.0%}.")
    sys.exit(share >= TARGET)


if __name__ == "__main__":
    main()
