"""What is written down twice, once in Python and once in C++, agrees."""

import ast
import re
from pathlib import Path

import pytest
import rig

import kvactor
from kvactor import _native


def test_the_codes_are_the_librarys():
    unknown = _native.code_name(-1)
    names = {number: _native.code_name(number) for number in range(1000)}
    known = {number: name for number, name in names.items() if name != unknown}
    assert known == {code.value: code.name.lower() for code in kvactor.Code}


def body_of(header, declaration):
    text = re.sub("//.*", "", (rig.ROOT / "include/kvactor" / header).read_text())
    return re.search(rf"{declaration}\b[^{{;]*{{(.*?)}};", text, re.DOTALL)[1]


@pytest.mark.parametrize(
    ("enum", "header", "name"),
    [
        (kvactor.EventKind, "events.hpp", "Kind"),
        (kvactor.OperationKind, "labels.hpp", "OperationKind"),
        (kvactor.PartState, "report.hpp", "PartState"),
        (kvactor.Stage, "trace.hpp", "Stage"),
    ],
)
def test_the_enums_are_the_headers(enum, header, name):
    names = re.findall(r"\w+", body_of(header, f"enum class {name}"))
    assert list(enumerate(names)) == [(member.value, member.name.lower()) for member in enum]


@pytest.mark.parametrize("name", ["hits", "disk", "cluster"])
def test_the_statistics_are_the_headers(runtime, name):
    fields = re.findall(r"(\w+) =", body_of("statistics.hpp", f"struct {name.title()}"))
    assert tuple(fields) == getattr(runtime.statistics(), name).__slots__


def test_a_cache_has_every_call():
    assert all(hasattr(kvactor.Cache, kind.name.lower()) for kind in kvactor.OperationKind)


def declared(body):
    """Each function with its number of parameters, and each class with its members."""
    return {
        node.name: declared(node.body)
        if isinstance(node, ast.ClassDef)
        else len(node.args.posonlyargs + node.args.args)
        for node in body
        if isinstance(node, ast.ClassDef | ast.FunctionDef)
    }


def defined(scope):
    def parameters(function):
        signature = function.__doc__.splitlines()[0].partition(" -> ")[0]
        return len(re.findall(r"\bself\b|\barg\d*:", signature))

    members = {name: getattr(scope, name) for name in vars(scope) if not name.startswith("_")}
    return {
        name: defined(member) if isinstance(member, type) else parameters(member)
        for name, member in members.items()
    }


def test_the_stub_describes_the_extension():
    stub = Path(kvactor.__file__).with_name("_native.pyi")
    assert declared(ast.parse(stub.read_text()).body) == defined(_native)
    assert stub.with_name("py.typed").exists()
