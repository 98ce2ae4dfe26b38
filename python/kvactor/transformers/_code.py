"""Finds the code that a live model runs, and tells code with a known origin from the user's own.

A version or a hash stands for the code of a library, of an installed package and of a model's
repository. Nothing stands for the user's own, since it can read any state of the program.
"""

import functools
import inspect
import json
from collections.abc import Iterable, Mapping
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import torch
from transformers import modeling_utils

from ._names import members_of, names_in
from ._origin import (
    LIBRARY,
    checkouts,
    held_by,
    is_from_a_library,
    is_stock,
    origin_of,
    package_of,
)
from ._patches import patches

_SCALARS = (bool, int, float, str, bytes, torch.dtype)
# Dynamic RoPE assigns it, but always the value that it had from the start.
_CONSTANT = {"attention_scaling"}


class ModelCode:
    """Describes the code that is reachable by name from each module's `forward`, and the hooks."""

    def __init__(self, config: Any, modules: list[tuple[str, Any]]) -> None:
        found = _Findings()
        readers = {
            kind: _Reader(kind, found) for kind in dict.fromkeys(type(m) for _, m in modules)
        }
        classes = sorted(json.dumps(reader.methods()) for reader in readers.values())
        attributes = [readers[type(module)].attributes(module) for _, module in modules]
        others = _Reader(object, found)
        replaced = list(patches(config, found.registries.values(), found.called))
        shared = sorted({json.dumps((name, others.describe(each))) for name, each in replaced})
        for place, hook in _hooks(modules):
            found.unknown.append((place, hook))
            others.describe(hook)
        # The description has neither what only unknown code reads of a module, nor what that sets.
        names = found.own.read | (found.own.assigned & found.known.read)
        fields = sorted(names - found.known.assigned)

        self.description = json.dumps([classes, list(map(found.fixed, attributes)), shared])
        """A description of the code, which is equal in every process that runs the same code."""
        self.unknown: list[object] = [
            *checkouts(),
            *found.unknown,
            *filter(None, map(found.settings, found.state)),
            *((name, each) for name, module in modules if (each := _plain_fields(module, fields))),
        ]
        """The user's own code, and the plain values that it reads. Comparable within a process."""


class _Uses:
    def __init__(self) -> None:
        self.read: set[str] = set()
        self.assigned: set[str] = set()


class _Findings:
    def __init__(self) -> None:
        self.unknown: list[object] = []
        self.state: list[dict[str, object]] = []
        """The variables that unknown code uses."""
        self.known = _Uses()
        self.own = _Uses()
        """The names in unknown code."""
        self.called: list[FunctionType] = []
        """The libraries' functions whose own calls were not followed."""
        registry = modeling_utils.ALL_ATTENTION_FUNCTIONS
        self.registries = {id(registry): registry}
        """The registries of attention kernels, by id. A model's file may have its own."""

    def fixed(self, attributes: Mapping[str, object]) -> list[tuple[str, object]]:
        """Leaves out what the code sets itself, which depends on what the process has run."""
        assigned = (self.known.assigned - _CONSTANT) | self.own.assigned
        return [
            pair for pair in attributes.items() if pair[1] is not None and pair[0] not in assigned
        ]

    def settings(self, variables: Mapping[str, object]) -> list[tuple[str, object]]:
        """Leaves out what the code sets and never reads, such as a count of calls."""
        unread = self.own.assigned - self.own.read
        return [pair for pair in variables.items() if pair[1] is not None and pair[0] not in unread]


class _Reader:
    """Describes one class's code. It does not follow calls into other modules of a library."""

    def __init__(self, kind: type, found: _Findings) -> None:
        self._kind = kind
        self._found = found
        self._bases = [base for base in kind.__mro__ if base not in torch.nn.Module.__mro__]
        # The compiler's wrapper computes what its module does, and its own code reaches far.
        self._homes = {base.__module__ for base in self._bases} - {"torch._dynamo.eval_frame"}
        self._names = ["forward", "__call__"]
        """Each name that the code uses, and that may therefore be an attribute of the module."""
        self._seen: set[FunctionType] = set()
        self._seen_methods: set[tuple[FunctionType, int]] = set()
        self._is_attention = False

    def methods(self) -> object:
        methods = []
        for name in self._names:  # Describing a method appends the names that it uses.
            defined = [vars(base)[name] for base in self._bases if name in vars(base)]
            methods += [(name, self.describe(each)) for each in defined]
        return self._kind.__qualname__, origin_of(self._kind), methods

    def attributes(self, module: object) -> dict[str, object]:
        names = vars(module).keys() & self._names
        if self._is_attention:
            # An attention module passes itself to a kernel, so all its plain attributes count,
            # whichever kernel reads them.
            plain = (name for name, value in vars(module).items() if isinstance(value, _SCALARS))
            names |= {name for name in plain if not name.startswith("_")}
            self._found.known.read |= names
        own = {name: vars(module)[name] for name in sorted(names)}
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
        origin = origin_of(function)
        name = f"{home} {code.co_qualname} {origin}"
        if function in self._seen and (
            owner is None or (function, id(owner)) in self._seen_methods
        ):
            return name
        self._seen_methods.add((function, id(owner)))
        # A package's version does not tell which values one of its closures was made with.
        is_known = origin == LIBRARY or (origin and set(code.co_freevars) <= {"__class__"})
        held, names = held_by(function), names_in(code)
        used = names.used if is_known else names.used + names.quoted
        uses = self._found.known if is_known else self._found.own
        uses.read.update(names.read, names.quoted)
        uses.assigned |= names.assigned
        if origin != LIBRARY or home in self._homes:
            self._names += [each for each in used if each not in self._names]
            held |= {
                each: function.__globals__[each]
                for each in names.used
                if each in function.__globals__
            }
        else:
            self._found.called.append(function)
        values = {}
        if function not in self._seen:
            self._seen.add(function)
            values = {key: self._variable(value, used) for key, value in held.items()}
        if is_known:
            return name, [pair for pair in values.items() if pair[0] not in names.assigned]
        self._found.unknown.append(function)
        self._found.state += [
            values,
            *(_plain_fields(each, used) for each in (owner, *held.values())),
        ]
        for each in used if owner is not None else ():
            member = inspect.getattr_static(type(owner), each, None)
            method = member.fget if isinstance(member, property) else member
            if isinstance(method, FunctionType) and not origin_of(method):
                self._function(method, owner)
        return _bytecode(code)

    def _variable(self, value: object, used: Iterable[str]) -> object:
        if isinstance(value, modeling_utils.AttentionInterface):
            self._is_attention = True
            self._found.registries[id(value)] = value
        if not isinstance(value, ModuleType):
            return self.describe(value)
        # A library loads some members late, so those that are as it has defined them are left out.
        return [
            (name, self.describe(member))
            for name, member in members_of(value, used)
            if isinstance(member, _SCALARS) or (callable(member) and not is_stock(member, name))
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
        origin = origin_of(named)
        if not origin or (is_object and origin != LIBRARY):
            self._found.unknown.append(value)
            if is_object:
                self._function(named.__call__, value)
        # transformers turns some functions into modules, so that a kernel can take their place.
        inner = "forward" if isinstance(value, torch.nn.Module) else "__wrapped__"
        wrapped = inspect.getattr_static(value, inner, None) if is_object else None
        return getattr(named, "__qualname__", ""), origin, self.describe(wrapped)


def _plain_fields(holder: object, names: Iterable[str]) -> dict[str, object]:
    scopes = [getattr(holder, "__dict__", {}), *map(vars, type(holder).__mro__[:-1])]
    fields = {name: scope[name] for scope in reversed(scopes) for name in names if name in scope}
    for name, field in fields.items():
        if isinstance(field, MemberDescriptorType):  # A slot.
            fields[name] = getattr(holder, name, None)
    return {name: repr(field) for name, field in fields.items() if isinstance(field, _SCALARS)}


def _bytecode(value: object) -> object:
    if isinstance(value, CodeType):
        return value.co_code.hex(), value.co_names, list(map(_bytecode, value.co_consts))
    # The order of a set differs between processes.
    return sorted(map(repr, value)) if isinstance(value, frozenset) else repr(value)


def _replaced_forward(module: Any) -> object:
    """The `forward` that was set on this object, if that is not its class's."""
    forward = vars(module).get("forward")
    if isinstance(forward, functools.partial) and package_of(forward.func) == "accelerate":
        # Accelerate wraps the method to place its inputs, and keeps the one that it has found.
        forward = vars(module).get("_old_forward")
    return None if forward == MethodType(type(module).forward, module) else forward


def _hooks(modules: list[tuple[str, Any]]) -> list[tuple[str | None, object]]:
    """The user's forward hooks, and the `forward` methods that were replaced on an object."""
    shared = torch.nn.modules.module
    hooks = [*shared._global_forward_pre_hooks.values(), *shared._global_forward_hooks.values()]
    found: list[tuple[str | None, object]] = [
        (None, hook) for hook in hooks if not is_from_a_library(hook)
    ]
    for name, module in modules:
        hooks = [*module._forward_pre_hooks.values(), *module._forward_hooks.values()]
        found += [(name, hook) for hook in hooks if not is_from_a_library(hook)]
        if (patched := _replaced_forward(module)) is not None:
            is_of_another_module = getattr(patched, "__self__", module) is not module
            if is_of_another_module or not is_from_a_library(patched, around=type(module).forward):
                found.append((name, patched))
    return found
