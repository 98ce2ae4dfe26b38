"""The names that a function's bytecode uses, and what they lead to."""

import dis
import functools
import itertools
from collections.abc import Iterable, Iterator
from types import CodeType, ModuleType
from typing import NamedTuple

_LOADS = ("LOAD_ATTR", "LOAD_DEREF", "LOAD_GLOBAL", "LOAD_METHOD", "LOAD_NAME")
_STORES = ("STORE_ATTR", "STORE_DEREF", "STORE_GLOBAL")


class Names(NamedTuple):
    used: tuple[str, ...]
    """Globals and attributes."""
    quoted: tuple[str, ...]
    """Strings that may name an attribute, as in `getattr(self, "factor")`."""
    read: frozenset[str]
    """`calls += 1` is no read, since the value goes nowhere else."""
    assigned: frozenset[str]
    """Globals, shared variables and attributes, apart from those of a model's config."""


@functools.lru_cache(maxsize=4096)
def names_in(code: CodeType) -> Names:
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    stores = [
        step
        for before, step in itertools.pairwise(steps)
        if step.opname in _STORES
        and not (step.opname == "STORE_DEREF" and step.argval in code.co_cellvars)
        and (step.opname, before.opname, before.argval) != ("STORE_ATTR", "LOAD_ATTR", "config")
    ]
    # An augmented assignment loads and stores at one place in the source.
    places = {
        (step.argval, step.positions)
        for step in stores
        if step.positions and step.positions.col_offset is not None
    }
    loads = [step for step in steps if step.opname in _LOADS]
    used = code.co_names
    quoted = tuple(each for each in code.co_consts if isinstance(each, str) and each.isidentifier())
    read = {step.argval for step in loads if (step.argval, step.positions) not in places}
    assigned = {step.argval for step in stores}
    for inner in (names_in(each) for each in code.co_consts if isinstance(each, CodeType)):
        used += inner.used
        quoted += inner.quoted
        read |= inner.read
        assigned |= inner.assigned
    return Names(tuple(dict.fromkeys(used)), quoted, frozenset(read), frozenset(assigned))


def members_of(
    module: ModuleType, names: Iterable[str], visited: set[ModuleType] | None = None
) -> Iterator[tuple[str, object]]:
    """What code with these names can reach through a module, as in `nn.functional.silu`."""
    visited = visited or {module}
    for name in names:
        member = vars(module).get(name)
        if not isinstance(member, ModuleType):
            yield name, member
        elif member not in visited:
            visited.add(member)
            yield from members_of(member, names, visited)
