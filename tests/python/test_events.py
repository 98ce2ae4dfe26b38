import pytest
import rig

import kvactor
from kvactor import BlockEvent, EventKind


def test_events_come_in_order_until_the_runtime_closes(runtime, cache):
    subscription = cache.subscribe()
    assert subscription.next() == kvactor.BlockEvents([], 0)
    [key] = cache.keys(range(4))
    cache.save([key], rig.data(1)).wait()
    assert subscription.next(rig.TIMEOUT).events == [BlockEvent(EventKind.STORED, 0, key)]
    cache.remove([key]).wait()
    cache.reset().wait()
    runtime.close()
    kinds = [event.kind for batch in subscription for event in batch.events]
    assert kinds == [EventKind.REMOVED, EventKind.CLEARED]


def test_a_slow_reader_learns_how_many_it_has_lost(cache):
    with cache.subscribe(capacity=2) as subscription:
        cache.save(range(5), rig.data(5)).wait()
        batch = subscription.next(rig.TIMEOUT)
    assert (len(batch.events), batch.lost) == (2, 3)
    assert list(subscription) == []
    with pytest.raises(kvactor.Error, match="CANCELLED"):
        subscription.next()
