"""A stand-in for a cache-aware router. It takes the place of vLLM's publisher of KV events."""

import msgspec
from vllm.distributed.kv_events import BlockRemoved, BlockStored, KVEventBatch


class Router:
    def __init__(self):
        self.batches = []

    def publish(self, batch):
        self.batches.append(msgspec.msgpack.encode(batch))

    def shutdown(self):
        pass

    def events(self):
        decode = msgspec.msgpack.Decoder(KVEventBatch).decode
        return [event for batch in list(self.batches) for event in decode(batch).events]

    def blocks(self):
        """By medium, cache group and hash: the parent's hash, the tokens and the extra keys."""
        blocks = {}
        for event in self.events():
            if isinstance(event, BlockStored):
                parent, size = event.parent_block_hash, event.block_size
                for index, block in enumerate(event.block_hashes):
                    name = event.medium, event.group_idx, block
                    assert name not in blocks or event.medium == "GPU", "announced twice"
                    tokens = event.token_ids[index * size : (index + 1) * size]
                    blocks[name] = parent, tokens, event.extra_keys and event.extra_keys[index]
                    parent = block
            elif isinstance(event, BlockRemoved):
                for block in event.block_hashes:
                    blocks.pop((event.medium, event.group_idx, block), None)
            else:
                blocks.clear()
        return blocks

    def tokens(self, prompt, medium="CPU"):
        """How long a prefix the router finds in that medium, by tokens alone."""
        edges = {
            (parent, tuple(tokens)): block
            for (found_in, _, block), (parent, tokens, _) in self.blocks().items()
            if found_in == medium
        }
        parent, length = None, 0
        while (parent := edges.get((parent, tuple(prompt[length : length + 16])))) is not None:
            length += 16
        return length

    def count(self, medium):
        return sum(name[0] == medium for name in self.blocks())
