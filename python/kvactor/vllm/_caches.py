"""The scheduler's own node, with the caches that its workers have named."""

import hashlib
import logging
from collections.abc import Mapping, Sequence, Set

from .. import Cache, CacheSpec
from .._engine import Config, scheduler_config
from .._identity.model import digest_of
from .._node import Node
from ._groups import Group
from ._messages import Handshake
from ._settings import unsupported


class Caches:
    """There is one cache for each cache group on each pipeline stage. Any thread may call this."""

    def __init__(
        self,
        config: Config,
        groups: Sequence[Group],
        handshakes: Mapping[tuple[int, int], Handshake],
        log: logging.Logger,
    ) -> None:
        if not all(isinstance(handshake, Handshake) for handshake in handshakes.values()):
            raise unsupported(
                "a MultiConnector that gives it another connector's handshake, as vLLM does "
                "before version 0.35"
            )
        hosts = {handshake.host for handshake in handshakes.values()}
        if len(hosts) > 1 and not config["cluster"].keys() & {"leader", "etcd"}:
            raise unsupported("workers on several hosts without cluster.leader or cluster.etcd")
        for (stage, rank), handshake in handshakes.items():
            if handshake.specs != handshakes[stage, 0].specs:
                raise unsupported(f"ranks 0 and {rank}, whose settings, GPUs or KV tensors differ")
        self._specs: list[tuple[Group, CacheSpec]] = [
            (group, handshakes[place].specs[group.number])
            for place in sorted(handshakes)
            for group in groups
            if place[1] == 0 and group.number in handshakes[place].specs
        ]
        self.deployment = digest_of(config["cluster"].get("name"), [s for _, s in self._specs])
        """Differs between two engines that cannot share blocks, whatever their weights."""
        self._node = Node(scheduler_config(config), log)
        for _, spec in self._specs:
            self._node.open(spec)

    def all(self) -> list[tuple[Group, Cache]]:
        """Empty while the node has no runtime."""
        caches = [(group, cache) for group, s in self._specs if (cache := self._node.cache(s))]
        return caches if len(caches) == len(self._specs) else []

    def of(self, group: Group) -> list[Cache]:
        return [cache for each, cache in self.all() if each is group]

    def change_leases(
        self, keys: Mapping[Group, list[int]], releases: Set[str], retains: Mapping[str, float]
    ) -> None:
        """Nothing waits for these calls, since one that fails changes only what is evicted."""
        for group, cache in self.all():
            if chain := keys[group]:
                for lease in releases - retains.keys():
                    cache.release(chain, retainer=_retainer(lease), when_full="refuse")
                for lease, seconds in retains.items():
                    cache.retain(chain, seconds, retainer=_retainer(lease), when_full="refuse")

    def close(self) -> None:
        self._node.close()


def _retainer(lease: str) -> str:
    """Clients name leases, with any text."""
    return hashlib.sha256(lease.encode(errors="surrogatepass")).hexdigest()[:16]
