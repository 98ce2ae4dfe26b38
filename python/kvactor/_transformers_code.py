"""Finds the code that a live model runs, and tells code with a known origin from the user's own.

A version or a hash stands for the code of a library, of an installed package and of a model's
repository. Nothing stands for the user's own, since it can read any state of the program.
"""

import dis
import functools
import inspect
import json
import sys
from collections.abc import Iterable, Iterator, Mapping
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import torch
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

_LIBRARIES = ("accelerate", "kernels", "peft", "torch", "transformers")
_LIBRARY = "library"
_SCALARS = (bool, int, float, str, bytes, torch.dtype)
_STORES = ("STORE_ATTR", "STORE_DEREF", "STORE_GLOBAL")


class ModelCode:
    """What can be reached by name from the `forward` of each module, and the hooks."""

    def __init__(self, config: Any, modules: list[tuple[str, Any]]) -> None:
        found = _Findings()
        readers = {
            kind: _Reader(kind, found) for kind in dict.fromkeys(type(m) for _, m in modules)
        }
        classes = sorted(json.dumps(reader.methods()) for reader in readers.values())
        attributes = [readers[type(module)].attributes(module) for _, module in modules]
        others = _Reader(object, found)
        # The libraries' attention kernels all compute the same.
        kernel = ALL_ATTENTION_FUNCTIONS.get(getattr(config, "_attn_implementation", None))
        attention = (
            None if kernel is None or _is_from_a_library(kernel) else others.describe(kernel)
        )
        for place, hook in _hooks(modules):
            found.unknown.append((place, hook))
            others.describe(hook)

        self.description = json.dumps([classes, list(map(found.settled, attributes)), attention])
        """It is the same in every process that runs the same code."""
        self.unknown: list[object] = [
            *found.unknown,
            *filter(None, map(found.settled, found.state)),
        ]
        """The user's own code and the plain values that it reads. They compare within a process."""


class _Findings:
    def __init__(self) -> None:
        self.unknown: list[object] = []
        self.state: list[dict[str, object]] = []
        """The variables that unknown code reads."""
        self.assigned: set[str] = set()
        """The names that any of the code assigns to."""

    def settled(self, values: Mapping[str, object]) -> list[tuple[str, object]]:
        """Leaves out what the code sets itself, such as a count of calls: that is no setting."""
        return [
            (name, value)
            for name, value in values.items()
            if value is not None and name not in self.assigned
        ]


class _Reader:
    """Describes one class's code. It does not follow calls into other modules of a library."""

    def __init__(self, kind: type, found: _Findings) -> None:
        self._kind = kind
        self._found = found
        self._bases = [base for base in kind.__mro__ if base not in torch.nn.Module.__mro__]
        # The compiler's wrapper computes what its module does, and its own code reaches far.
        self._homes = {base.__module__ for base in self._bases} - {"torch._dynamo.eval_frame"}
        self._names = ["forward", "__call__"]
        """Each name that the code uses, and which may so be an attribute of the module."""
        self._seen: set[FunctionType] = set()

    def methods(self) -> object:
        methods = []
        for name in self._names:  # Describing a method appends the names that it uses.
            defined = [vars(base)[name] for base in self._bases if name in vars(base)]
            methods += [(name, self.describe(each)) for each in defined]
        return self._kind.__qualname__, _origin(self._kind.__module__), methods

    def attributes(self, module: object) -> dict[str, object]:
        own = {name: vars(module)[name] for name in sorted(vars(module).keys() & self._names)}
        own["forward"] = _replaced_forward(module)
        described = {name: self.describe(value) for name, value in own.items()}
        return {"__class__": self._kind.__qualname__, **described}

    def describe(self, value: Any) -> object:
        """None for anything that is neither code nor a plain value."""
        if isinstance(value, _SCALARS):
            return repr(value)
        if isinstance(value, tuple):
            return list(map(self.describe, value))
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, MethodType):
            return self._function(value.__func__, value.__self__)
        if isinstance(value, staticmethod | classmethod):
            return self.describe(value.__func__)
        if isinstance(value, property):
            return self.describe(value.fget)
        if isinstance(value, functools.partial | functools.partialmethod):
            return self._partial(value)
        if isinstance(value, torch.autocast):
            return self.describe((value.device, value.fast_dtype, value._enabled))
        return self._other_callable(value) if callable(value) else None

    def _function(self, function: Any, owner: object = None) -> object:
        if not isinstance(function, FunctionType):
            return self.describe(function)
        # `functools.wraps` gives a wrapper the names of what it wraps, but not its code or globals.
        code, home = function.__code__, str(function.__globals__.get("__name__"))
        origin = _origin(home)
        name = f"{home} {code.co_qualname} {origin}"
        if function in self._seen and owner is None:
            return name
        held = _held_by(function)
        used, assigned = _names_in(code)
        self._found.assigned |= assigned
        if origin != _LIBRARY or home in self._homes:
            self._names += [each for each in used if each not in self._names]
            held |= {
                each: function.__globals__[each] for each in used if each in function.__globals__
            }
        values = {}
        if function not in self._seen:
            self._seen.add(function)
            values = {key: self._variable(value, used) for key, value in held.items()}
        # A package's version does not tell which values one of its closures was made with.
        if origin == _LIBRARY or (origin and set(code.co_freevars) <= {"__class__"}):
            return name, [(key, value) for key, value in values.items() if key not in assigned]
        self._found.unknown.append(function)
        self._found.state += [
            values,
            *(_plain_fields(each, used) for each in (owner, *held.values())),
        ]
        return _bytecode(code)

    def _variable(self, value: object, used: Iterable[str]) -> object:
        if not isinstance(value, ModuleType):
            return self.describe(value)
        # A library loads some members late, so those that are as it has defined them are left out.
        return [
            (name, self.describe(member))
            for name, member in _members(value, used, {value})
            if isinstance(member, _SCALARS) or (callable(member) and not _is_stock(member, name))
        ]

    def _partial(self, partial: Any) -> object:
        given = (partial.func, *partial.args, *partial.keywords.values())
        described = list(map(self.describe, given))
        if any(a is not None and b is None for a, b in zip(given, described, strict=True)):
            self._found.unknown.append(partial)
        return described, list(partial.keywords)

    def _other_callable(self, value: Any) -> object:
        is_object = not isinstance(value, type) and not inspect.isroutine(value)
        named = type(value) if is_object else value
        origin = _origin(getattr(named, "__module__", None) or "builtins")
        if not origin or (is_object and origin != _LIBRARY):
            self._found.unknown.append(value)
            if is_object:
                self._function(named.__call__, value)
        # transformers turns some functions into modules, so that a kernel can take their place.
        inner = "forward" if isinstance(value, torch.nn.Module) else "__wrapped__"
        wrapped = inspect.getattr_static(value, inner, None) if is_object else None
        return getattr(named, "__qualname__", ""), origin, self.describe(wrapped)


def _origin(module_name: str) -> str:
    """What stands for the code of a module. It is empty for the user's own."""
    module = sys.modules.get(module_name)
    # transformers notes a digest of a model's remote code when it imports that.
    if remote := getattr(module, "__dict__", {}).get("__transformers_module_hash__"):
        return str(remote)
    package = module_name.partition(".")[0]
    if package in _LIBRARIES or package in sys.stdlib_module_names:
        return _LIBRARY
    file = str(getattr(module, "__file__", ""))
    version = getattr(sys.modules.get(package), "__version__", None)
    is_installed = "/site-packages/" in file or "/dist-packages/" in file
    return f"{package} {version}" if is_installed and version else ""


def _is_from_a_library(code: object) -> bool:
    if isinstance(code, functools.partial):
        # Any other has the user's arguments.
        return str(getattr(code.func, "__module__", "")).startswith("accelerate.")
    home = getattr(code, "__globals__", {}).get("__name__", type(code).__module__)
    return str(home).partition(".")[0] in _LIBRARIES


def _is_stock(member: object, name: str) -> bool:
    home = getattr(member, "__globals__", {}).get("__name__", type(member).__module__)
    return getattr(member, "__name__", name) == name and _origin(str(home)) == _LIBRARY


def _members(
    module: ModuleType, names: Iterable[str], visited: set[ModuleType]
) -> Iterator[tuple[str, object]]:
    """What code with these names can reach through a module, as in `nn.functional.silu`."""
    for name in names:
        member = vars(module).get(name)
        if not isinstance(member, ModuleType):
            yield name, member
        elif member not in visited:
            visited.add(member)
            yield from _members(member, names, visited)


def _held_by(function: FunctionType) -> dict[str, object]:
    """Its default arguments and its closure."""
    held = {"defaults": function.__defaults__, **(function.__kwdefaults__ or {})}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            held[name] = cell.cell_contents
        except ValueError:
            continue  # The variable has no value yet.
    return held


def _plain_fields(holder: object, names: Iterable[str]) -> dict[str, object]:
    fields = getattr(holder, "__dict__", {})
    return {name: repr(fields[name]) for name in names if isinstance(fields.get(name), _SCALARS)}


@functools.lru_cache(maxsize=4096)
def _names_in(code: CodeType) -> tuple[tuple[str, ...], frozenset[str]]:
    """The globals and attributes that it uses, and those and the shared variables that it sets."""
    used = code.co_names
    assigned = frozenset(
        step.argval
        for step in dis.get_instructions(code)
        if step.opname in _STORES
        and not (step.opname == "STORE_DEREF" and step.argval in code.co_cellvars)
    )
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            more_used, more_assigned = _names_in(inner)
            used, assigned = used + more_used, assigned | more_assigned
    return tuple(dict.fromkeys(used)), assigned


def _bytecode(value: object) -> object:
    if isinstance(value, CodeType):
        return value.co_code.hex(), value.co_names, list(map(_bytecode, value.co_consts))
    # The order of a set differs between processes.
    return sorted(map(repr, value)) if isinstance(value, frozenset) else repr(value)


def _replaced_forward(module: Any) -> object:
    """The `forward` that was set on this object, if that is not its class's."""
    forward = vars(module).get("forward")
    if isinstance(forward, functools.partial) and _is_from_a_library(forward):
        # Accelerate wraps the method to place its inputs, and keeps the one that it has found.
        forward = vars(module).get("_old_forward")
    return None if forward == MethodType(type(module).forward, module) else forward


def _hooks(modules: list[tuple[str, Any]]) -> list[tuple[str | None, object]]:
    """The user's forward hooks, and the `forward` methods that were replaced on an object."""
    shared = torch.nn.modules.module
    hooks = [*shared._global_forward_pre_hooks.values(), *shared._global_forward_hooks.values()]
    found: list[tuple[str | None, object]] = [
        (None, hook) for hook in hooks if not _is_from_a_library(hook)
    ]
    for name, module in modules:
        hooks = [*module._forward_pre_hooks.values(), *module._forward_hooks.values()]
        if (patched := _replaced_forward(module)) is not None:
            if getattr(patched, "__self__", module) is not module:
                found.append((name, patched))  # Another module runs in its place.
            else:
                hooks.append(patched)
        found += [(name, hook) for hook in hooks if not _is_from_a_library(hook)]
    return found
