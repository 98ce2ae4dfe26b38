import random

import kvactor

with kvactor.Runtime(memory={"size": "64MiB"}) as runtime:
    part = kvactor.Part("kv", size_bytes=4096)
    cache = runtime.open(model="my-model", dtype="bf16", block_tokens=16, parts=[part])

    prompt = list(range(64))  # four blocks of tokens
    kv = random.randbytes(4 * 4096)  # or any torch, numpy or other DLPack or buffer object
    cache.save(cache.keys(prompt), kv).wait()

    keys = cache.keys(prompt[:48] + [7] * 32)  # a later prompt that shares three blocks
    found = cache.match(keys).wait().blocks
    restored = bytearray(found * 4096)
    cache.load(keys[:found], restored).wait()
    assert found == 3 and restored == kv[: 3 * 4096]
