import copy
import pickle

import pytest
import rig

import kvactor
from kvactor import Code


def test_only_four_codes_are_no_failure():
    fine = {code for code in Code if not code.is_failure}
    assert fine == {Code.OK, Code.SKIPPED, Code.ALREADY_STORED, Code.BEING_WRITTEN}


@pytest.mark.parametrize(
    ("options", "kinds", "code"),
    [
        ({"timeout": 0}, (kvactor.Timeout, TimeoutError), Code.SDK_TIMEOUT),
        ({"parts": ["none"]}, (kvactor.InvalidInput, ValueError), Code.INVALID_ARGUMENT),
        ({"when_full": "refuse"}, (kvactor.Error, Exception), Code.OVERLOADED),
    ],
)
def test_an_error_crosses_to_another_process_whole(cache, dam, options, kinds, code):
    with pytest.raises(kvactor.Error) as raised:
        cache.save([2], rig.data(1), trace_id="request", **options).wait()
    raised.value.add_note("while saving")
    for error in (raised.value, pickle.loads(pickle.dumps(raised.value)), copy.copy(raised.value)):
        assert type(error) is kinds[0]
        assert isinstance(error, kinds[1])
        assert str(error) == f"{raised.value.message} ({code.name}, {code.value})"
        assert (error.code, error.report.codes, error.labels.trace_id) == (code, [code], "request")
        assert error.__notes__ == ["while saving"]
