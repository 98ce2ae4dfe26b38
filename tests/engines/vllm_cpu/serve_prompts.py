"""Serves a prompt twice in a whole vLLM, and writes what happened. Its argument is JSON."""

import json
import sys
from pathlib import Path

from vllm import LLM, SamplingParams


def main():
    order = json.loads(sys.argv[1])
    transfer = {
        "kv_connector": "KvactorConnector",
        "kv_connector_module_path": "kvactor.vllm",
        "kv_role": "kv_both",
        "kv_connector_extra_config": order["kvactor"],
    }
    llm = LLM(
        **order["vllm"],
        kv_transfer_config=transfer,
        dtype="float32",
        enforce_eager=True,
        max_model_len=512,
        max_num_seqs=2,
        enable_prefix_caching=False,
        disable_log_stats=False,
        gpu_memory_utilization=0.2,
    )
    prompt = {"prompt_token_ids": [10 + (7 * n * n + n) % 900 for n in range(400)]}
    runs = []
    for _ in range(2):
        settings = SamplingParams(temperature=0, max_tokens=8, ignore_eos=True, logprobs=0)
        (output,) = llm.generate([prompt], settings, use_tqdm=False)
        answer = output.outputs[0]
        runs.append([output.num_cached_tokens, list(answer.token_ids), answer.cumulative_logprob])
        if order["sleeps"]:
            llm.sleep()
            llm.wake_up()
    prefix = "vllm:kvactor_"
    counts = {m.name.removeprefix(prefix): m.value for m in llm.get_metrics() if prefix in m.name}
    Path(order["result"]).write_text(json.dumps({"runs": runs, "counts": counts}))


if __name__ == "__main__":
    main()
