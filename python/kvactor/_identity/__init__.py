"""What tells one model's keys and values from another's. docs/model-identity.md is its manual.

`files` hashes files, `checkpoint` finds those that an engine has loaded, `model` follows a
running engine's weights, and `tensors` sums weights that are in memory.
"""
