import re
from pathlib import Path

import torch
from prefix_support import prompt, tiny_model

MANUAL = Path(__file__).parents[3] / "docs/transformers.md"


def test_the_manuals_program_saves_a_prefix(tmp_path, monkeypatch):
    def tokenizer(ids, return_tensors):
        return {"input_ids": ids, "attention_mask": torch.ones_like(ids)}

    monkeypatch.chdir(tmp_path)
    model = tiny_model()
    model.generation_config.max_new_tokens = 8
    program = "".join(re.findall(r"^```python\n(.*?)^```", MANUAL.read_text(), re.M | re.S))
    # The last line starts the save, and the test has to wait for it.
    program = program.replace("8GiB", "64MiB").replace("prefixes.save(", "saving = prefixes.save(")
    names = {"model": model, "tokenizer": tokenizer, "prompt": prompt(40)}
    exec(program, names)
    with names["runtime"]:
        names["saving"].wait()
        assert names["prefixes"].restore(names["prompt"]).get_seq_length() == 32
