"""The messages for an engine of a version that a plug-in does not fit."""

import pytest

import kvactor
from kvactor._versions import supported_engine


def import_from(version, module):
    with supported_engine("vLLM", version, oldest="0.32", newest="0.36"):
        return __import__(module).__name__


@pytest.mark.parametrize("version", ["0.31.9", "0.9.2+cpu", "0.11.0rc1"])
def test_an_old_engine_is_refused_before_any_import(version):
    with pytest.raises(kvactor.InvalidInput, match=r"needs vLLM 0\.32 or later, and this is"):
        import_from(version, "no_such_module")


@pytest.mark.parametrize("version", ["0.32.0", "0.37.0", "1.0", "dev", "0.1.dev7+gabc"])
def test_any_other_engine_that_has_all_that_is_needed_is_served(version):
    assert import_from(version, "json") == "json"


def test_a_newer_engine_that_lacks_something_is_named_as_the_cause():
    with pytest.raises(kvactor.InvalidInput, match=r"cannot use vLLM 0\.40\.0: No module named"):
        import_from("0.40.0", "no_such_module")
    with pytest.raises(ImportError):
        import_from("0.35.0", "no_such_module")
