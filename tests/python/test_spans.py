import dataclasses
import json

import pytest
import rig

import kvactor
from kvactor import Code, Stage


def test_spans_carry_their_labels_into_a_chrome_trace(runtime, cache):
    runtime.start_tracing()
    labels = cache.save([1], rig.data(1), trace_id="request").status().labels
    runtime.close()
    taken = runtime.take_spans()
    assert {Stage.OPERATION, Stage.COPY} <= {span.stage for span in taken.spans}
    assert {(span.labels, span.code) for span in taken.spans} == {(labels, Code.OK)}
    assert runtime.stop_tracing() == kvactor.Spans([], 0)

    trace = kvactor.to_chrome_trace(taken)
    assert trace == kvactor.to_chrome_trace(taken.spans)
    slices = [event for event in json.loads(trace)["traceEvents"] if event["ph"] == "X"]
    assert len(slices) == len(taken.spans)
    for bad in ([None], [dataclasses.replace(taken.spans[0], node=-1)]):
        with pytest.raises(kvactor.InvalidInput, match="Span objects"):
            kvactor.to_chrome_trace(bad)


def test_a_sink_has_every_span_when_close_returns(runtime, cache):
    seen = []
    runtime.start_tracing(sink=lambda batch: seen.extend(batch.spans))
    with pytest.raises(kvactor.Error, match="ALREADY_CONFIGURED"):
        runtime.start_tracing(sink=print)
    cache.save([1], rig.data(1)).wait()
    runtime.close()
    assert [span.name for span in seen if span.stage is Stage.OPERATION] == ["save"]


def test_a_sink_must_be_callable(runtime):
    with pytest.raises(TypeError, match="the sink must be callable"):
        runtime.start_tracing(sink=[])
