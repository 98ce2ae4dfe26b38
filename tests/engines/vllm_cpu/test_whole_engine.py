"""A whole vLLM on the CPU: its processes, its kernels and real forward passes."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from replica import ENVIRONMENT, MODEL, TIMEOUTS


@pytest.fixture
def serve(tmp_path):
    def serve(in_process=False, **options):
        kvactor = {
            "memory": {"size": "128MiB"},
            "disk": {"path": str(tmp_path / "kv"), "size": "256MiB"},
            "cluster": {"folder": str(tmp_path / "cluster")},
            "timeouts": TIMEOUTS,
        }
        result = tmp_path / "result.json"
        order = json.dumps(
            {"vllm": options, "kvactor": kvactor, "result": str(result), "sleeps": in_process}
        )
        program = Path(__file__).with_name("serve_prompts.py")
        environment = os.environ | ENVIRONMENT
        environment["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0" if in_process else "1"
        environment.pop("PYTHONHASHSEED", None)
        subprocess.run([sys.executable, program, order], env=environment, check=True, timeout=900)
        return json.loads(result.read_text())

    return serve


def check_answers(runs, cached_tokens):
    assert [run[0] for run in runs] == cached_tokens
    for _, tokens, log_probability in runs[1:]:
        assert tokens == runs[0][1]
        assert log_probability == pytest.approx(runs[0][2], abs=1e-3)


def test_a_real_model_answers_alike_from_memory_and_after_a_restart(serve):
    # An engine in the caller's process also sleeps after each answer, with its save in flight.
    first, second = serve(model=MODEL, in_process=True), serve(model=MODEL)
    check_answers(first["runs"] + second["runs"], [0, 384, 384, 384])
    assert first["counts"]["memory_blocks"] == second["counts"]["disk_blocks"] == 3


def test_two_ranks_of_a_model_with_windows_answer_alike(serve, tmp_path):
    import torch
    from transformers import Gemma2Config, Gemma2ForCausalLM

    torch.manual_seed(1)
    settings = Gemma2Config(
        vocab_size=1024,
        hidden_size=128,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=2,
        num_key_value_heads=2,
        initializer_range=0.2,
        head_dim=64,
        attn_logit_softcapping=None,
        final_logit_softcapping=None,
        sliding_window=100,
    )
    Gemma2ForCausalLM(settings).save_pretrained(tmp_path / "model")
    served = serve(model=str(tmp_path / "model"), tensor_parallel_size=2, skip_tokenizer_init=True)
    check_answers(served["runs"], [0, 384])
    # On each rank: three blocks of the full layer, and the last of the one with a window.
    assert served["counts"]["load_blocks"] == 2 * (3 + 1)
