"""Time to first token in transformers: with no cache, and with a prefix from disk or a neighbour.

Each sample is a fresh process, timed from the prompt's ids to the first token, after its model is
loaded and warm. The ways take turns, so that a change in the machine's load falls on all alike.
"""

import argparse
import json
import multiprocessing
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import torch
import transformers

import kvactor
from kvactor.transformers import PrefixCache

TARGET = 5
BLOCK_TOKENS = 16
RANDOM_LLAMA = "random-llama-3-8b"
"""In place of a checkpoint's name: Llama-3-8B's shape with seeded random weights."""


class Sample(NamedTuple):
    first_token_s: float
    restore_s: float
    set_up_s: float
    token: int


def random_llama(options: argparse.Namespace) -> Any:
    config = transformers.LlamaConfig(
        vocab_size=128_256,
        hidden_size=4096,
        intermediate_size=14_336,
        num_hidden_layers=32,
        num_attention_heads=32,
        num_key_value_heads=8,
        max_position_embeddings=131_072,
        pad_token_id=0,
    )
    torch.manual_seed(0)
    with torch.device(options.device):
        return transformers.AutoModelForCausalLM.from_config(config, dtype=options.dtype).eval()


def load_model(options: argparse.Namespace) -> Any:
    transformers.logging.disable_progress_bar()
    if options.model == RANDOM_LLAMA:
        return random_llama(options)
    model = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=options.dtype)
    return model.to(options.device)


def start(options: argparse.Namespace, tables: dict[str, Any]) -> kvactor.Runtime:
    timeouts = dict.fromkeys(["match", "load", "save", "peer", "join"], "60s")
    memory = {"size": options.memory}
    return kvactor.Runtime(tables, memory=memory, timeouts=timeouts, standalone=True)


def first_token(model: Any, ids: torch.Tensor, past: Any = None) -> int:
    mask = torch.ones_like(ids)
    output = model.generate(ids, attention_mask=mask, cache=past, do_sample=False, max_new_tokens=1)
    return int(output[0, -1])


def warm_up(model: Any, ids: torch.Tensor) -> None:
    """A GPU chooses its kernels and reserves its memory anew for each length, so it sees both."""
    if not ids.is_cuda:
        first_token(model, ids[:, :BLOCK_TOKENS])
        return
    first_token(model, ids)
    past = transformers.DynamicCache(config=model.config)
    first_token(model, ids[:, : (ids.shape[1] - 1) // BLOCK_TOKENS * BLOCK_TOKENS], past)
    first_token(model, ids, past)


def measure(options: argparse.Namespace, tokens: list[int], way: str, tables: Any) -> Sample:
    model = load_model(options)
    ids = torch.tensor([tokens], device=options.device)
    warm_up(model, ids)
    began = time.perf_counter()
    if way == "none":
        token = first_token(model, ids)
        return Sample(time.perf_counter() - began, 0, 0, token)
    with start(options, tables) as runtime:
        prefixes = PrefixCache(runtime, model, block_tokens=BLOCK_TOKENS)
        asked = time.perf_counter()
        past = prefixes.restore(ids, attention_mask=torch.ones_like(ids))
        restored = time.perf_counter()
        token = first_token(model, ids, past)
        answered = time.perf_counter()
        hits, blocks = getattr(runtime.statistics().hits, way), (len(tokens) - 1) // BLOCK_TOKENS
    if hits != blocks:
        raise RuntimeError(f"{hits} of {blocks} blocks came from the {way}: is --memory enough?")
    return Sample(answered - asked, restored - asked, asked - began, token)


def make_prompt(options: argparse.Namespace) -> list[int]:
    if options.model == RANDOM_LLAMA:
        return [3 + n * 7919 % 100_003 for n in range(options.tokens)]
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    text = " ".join(f"Room {n} holds {n * 37 % 101} crates of tea." for n in range(options.tokens))
    return list(tokenizer(text, truncation=True, max_length=options.tokens).input_ids)


def run(options: argparse.Namespace, disk: str, meeting: str) -> dict[str, list[Sample]]:
    ways: dict[str, dict[str, Any]] = {
        "none": {},
        "disk": {"disk": {"path": disk}},
        "peer": {"cluster": {"name": "first-token", "folder": meeting}},
    }
    model, tokens = load_model(options), make_prompt(options)
    past = transformers.DynamicCache(config=model.config)
    first_token(model, torch.tensor([tokens], device=options.device), past)

    def save(runtime: kvactor.Runtime) -> None:
        prefixes = PrefixCache(runtime, model, block_tokens=BLOCK_TOKENS)
        prefixes.save(tokens, past, attention_mask=[1] * len(tokens)).wait()
        prefixes.flush().wait()

    with start(options, ways["disk"]) as runtime:
        save(runtime)
    samples: dict[str, list[Sample]] = {way: [] for way in ways}
    with start(options, ways["peer"]) as runtime:
        save(runtime)
        # A whole prefill rounds differently, which can tip a near tie. The saved prefix cannot.
        past.crop((len(tokens) - 1) // BLOCK_TOKENS * BLOCK_TOKENS - len(tokens))
        expected = first_token(model, torch.tensor([tokens], device=options.device), past)
        for _ in range(options.rounds):
            for way, tables in ways.items():
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                    sample = process.submit(measure, options, tokens, way, tables).result()
                if way != "none" and sample.token != expected:
                    sys.exit(f"the prefix from the {way} gives another token than the saved one")
                samples[way].append(sample)
    return samples


def report(options: argparse.Namespace, samples: dict[str, list[Sample]]) -> None:
    rows = {
        way: {
            field: statistics.median(getattr(sample, field) for sample in taken)
            for field in ("first_token_s", "restore_s", "set_up_s")
        }
        for way, taken in samples.items()
    }
    for row in rows.values():
        row["ratio"] = rows["none"]["first_token_s"] / row["first_token_s"]
    if options.json:
        print(json.dumps({"options": vars(options), "target": TARGET, "ways": rows}))
        return
    print(f"{options.model}, {options.dtype} on {options.device}, {options.tokens} tokens")
    print(f"median of {options.rounds}; the target is a ratio of {TARGET}")
    print(f"{'cache':6}{'first token':>14}{'of it, restore':>17}{'set-up before':>16}{'ratio':>8}")
    for way, row in rows.items():
        first, restore, set_up, ratio = row.values()
        print(f"{way:6}{first:12.3f} s{restore:15.3f} s{set_up:14.3f} s{ratio:8.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--model",
        default="HuggingFaceTB/SmolLM2-135M-Instruct",
        help=f"a checkpoint, or {RANDOM_LLAMA} for that model's shape with random weights",
    )
    parser.add_argument("--dtype", default="float32", choices=["float32", "bfloat16", "float16"])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--tokens", type=int, default=2000, help="the prompt's length")
    parser.add_argument("--rounds", type=int, default=3, help="samples of each way")
    parser.add_argument("--memory", default="512MiB", help="each process's pool")
    parser.add_argument("--folder", help="where the disk tier's temporary folder is made")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if options.tokens <= BLOCK_TOKENS or options.rounds < 1:
        parser.error(f"it takes more than {BLOCK_TOKENS} tokens, and at least one round")
    with (
        tempfile.TemporaryDirectory(dir=options.folder) as disk,
        tempfile.TemporaryDirectory() as meeting,
    ):
        samples = run(options, disk, meeting)
    report(options, samples)


if __name__ == "__main__":
    main()
