"""Answers a question about a long text. Run it twice: the second run finds the text on disk.

usage: python examples/transformers_prefix.py [FOLDER]
"""

import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import kvactor
from kvactor.transformers import PrefixCache

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
folder = sys.argv[1] if len(sys.argv) > 1 else "kv-cache"

tokenizer = AutoTokenizer.from_pretrained(NAME)
model = AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)
stock = " ".join(f"Room {room} holds {room * 37 % 101} crates of tea." for room in range(60))
chat = [{"role": "user", "content": f"{stock}\nWhat do the rooms hold?"}]
inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
length = inputs.input_ids.shape[1]

with kvactor.Runtime(memory={"size": "256MiB"}, disk={"path": folder, "size": "1GiB"}) as runtime:
    prefixes = PrefixCache(runtime, model)
    past = prefixes.restore(**inputs)
    print(f"restored {past.get_seq_length()} of {length} tokens")

    output = model.generate(**inputs, cache=past, do_sample=False, max_new_tokens=16)
    print(tokenizer.decode(output[0, length:], skip_special_tokens=True))

    prefixes.save(output, past).wait()
    prefixes.flush().wait()
