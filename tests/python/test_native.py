"""What is written down twice, once in Python and once in C++, agrees."""

import ast
import inspect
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
    assert max(known) < 256, "a report keeps each code in one byte"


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
        (kvactor.Tier, "report.hpp", "Tier"),
    ],
)
def test_the_enums_are_the_headers(enum, header, name):
    names = re.findall(r"\w+", body_of(header, f"enum class {name}"))
    assert list(enumerate(names)) == [(member.value, member.name.lower()) for member in enum]


@pytest.mark.parametrize("name", ["hits", "disk", "cluster", "memory", "store"])
def test_the_statistics_are_the_headers(runtime, name):
    fields = re.findall(r"(\w+) =", body_of("statistics.hpp", f"struct {name.title()}"))
    assert tuple(fields) == getattr(runtime.statistics(), name).__slots__


def test_a_cache_has_every_call():
    assert all(hasattr(kvactor.Cache, kind.name.lower()) for kind in kvactor.OperationKind)


BASE_CLASSES = ("Calls", "Pages", "Pending", "Segments")
"""Their methods are public, so the parameters' names and defaults and the docstrings count too."""


def declared(body, is_base=False):
    """Each function with its parameters, and each class with its members."""

    def parameters(function):
        if not is_base:
            return len(function.args.posonlyargs + function.args.args)
        for node in ast.walk(function.args):
            node.annotation = None
        return f"({ast.unparse(function.args)})", ast.get_docstring(function)

    return {
        node.name: declared(node.body, node.name in BASE_CLASSES)
        if isinstance(node, ast.ClassDef)
        else parameters(node)
        for node in body
        if isinstance(node, ast.ClassDef | ast.FunctionDef) and not node.name.startswith("__")
    }


def defined(scope):
    def parameters(function):
        if scope.__name__ in BASE_CLASSES:
            return str(inspect.signature(function)).replace("self, /", "self"), function.__doc__
        signature = function.__doc__.splitlines()[0].partition(" -> ")[0]
        return len(re.findall(r"\bself\b|\barg\d*:", signature))

    members = {name: getattr(scope, name) for name in vars(scope) if not name.startswith("__")}
    return {
        name: defined(member) if isinstance(member, type) else parameters(member)
        for name, member in members.items()
    }


def test_the_options_are_the_extensions(cache):
    with pytest.raises(TypeError) as raised:
        cache.flush(unknown=1)
    assert str(raised.value).endswith("are " + ", ".join(kvactor.Options.__annotations__))


def test_the_stub_describes_the_extension():
    stub = Path(kvactor.__file__).with_name("_native.pyi")
    assert declared(ast.parse(stub.read_text()).body) == defined(_native)
    assert stub.with_name("py.typed").exists()
