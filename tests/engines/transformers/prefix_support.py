"""Models and prompts for the tests. As a program, it is the fresh process that restores."""

import hashlib
import json
import sys

import torch
from transformers import AutoConfig, AutoModelForCausalLM, DynamicCache

import kvactor
from kvactor.transformers import PrefixCache

REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
AMPLE = {"match": "60s", "load": "60s", "save": "60s"}
TINY = {
    "vocab_size": 256,
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "initializer_range": 0.2,
}


def real_model():
    return AutoModelForCausalLM.from_pretrained(REAL_MODEL, dtype=torch.float32)


def tiny_model(kind="llama", **changes):
    """The same arguments give the same weights."""
    torch.manual_seed(0)
    return AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **TINY | changes)).eval()


def prompt(tokens, seed=0):
    return torch.randint(3, 256, (1, tokens), generator=torch.Generator().manual_seed(seed))


def start(**tables):
    return kvactor.Runtime(
        {"memory": {"size": "128MiB"}, "timeouts": AMPLE} | tables, standalone=True
    )


def prefill(model, ids, past=None):
    past = DynamicCache(config=model.config) if past is None else past
    with torch.no_grad():
        model(input_ids=ids[:, past.get_seq_length() :], cache=past, use_cache=True)
    return past


def generate(model, ids, past=None):
    """The prompt and eight more tokens."""
    return model.generate(
        input_ids=ids,
        attention_mask=torch.ones_like(ids),
        cache=past,
        do_sample=False,
        min_new_tokens=8,
        max_new_tokens=8,
    )


def tensors(past):
    return [tensor for layer in past.layers for tensor in (layer.keys, layer.values)]


def digest(past, tokens):
    """Of the bits of the first `tokens` in every layer."""
    whole = hashlib.sha256()
    for tensor in tensors(past) if tokens else []:
        whole.update(tensor[:, :, :tokens].detach().contiguous().view(torch.uint8).numpy())
    return whole.hexdigest()


def restore_and_generate(model, tables, ids):
    with start(**tables) as runtime:
        past = PrefixCache(runtime, model).restore(ids)
        restored = past.get_seq_length()
        statistics = runtime.statistics()
        return {
            "restored": restored,
            "digest": digest(past, restored),
            "sequence": generate(model, ids, past).tolist(),
            "disk_hits": statistics.hits.disk,
            "peer_hits": statistics.hits.peer,
            "mapped_bytes": statistics.cluster.mapped_bytes,
            "received_bytes": statistics.cluster.received_bytes,
        }


if __name__ == "__main__":
    torch.set_num_threads(1)
    tables, ids = json.load(sys.stdin)
    print(json.dumps(restore_and_generate(real_model(), tables, torch.tensor(ids))))
