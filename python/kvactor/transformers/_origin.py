"""Tells whose a piece of code is: a library's, an installed package's, or the user's own."""

import functools
import inspect
import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import FunctionType, MethodType
from typing import Any

import torch

LIBRARY = "library"

_LIBRARIES = ("accelerate", "kernels", "peft", "torch", "transformers")
# The plug-in runs on these, so no file of the user's can have their names.
_REQUIRED = ("torch", "transformers")
_WITH_SETTINGS = (functools.partial, functools.partialmethod, torch.autocast, torch.nn.Module)


def origin_of(code: object) -> str:
    """Identifies where a module, class or function is from. Empty for the user's own code.

    Whatever `code` wraps is not looked at.
    """
    home = _home_of(code)
    # transformers notes a digest of a model's remote code when it imports that.
    if remote := home.get("__transformers_module_hash__"):
        return str(remote)
    name = package_of(code)
    package = getattr(sys.modules.get(name), "__dict__", {})
    # The parts of an extension have no file of their own.
    file = str(home.get("__file__") or package.get("__file__") or "")
    if name in sys.stdlib_module_names and (
        _is_standard(file) if file else name in sys.builtin_module_names
    ):
        return LIBRARY
    if name in _REQUIRED and (
        _is_installed(file, name) or file.startswith(package["__path__"][0] + os.sep)
    ):
        return LIBRARY  # `checkouts` tells whether they are installed.
    if not _is_installed(file, name):
        return ""
    if name in _LIBRARIES:
        return LIBRARY
    version = getattr(sys.modules.get(name), "__version__", None)
    return f"{name} {version}" if version else ""


def package_of(code: object) -> str:
    return str(_home_of(code).get("__name__")).partition(".")[0]


def checkouts() -> list[str]:
    """The libraries that run from a working copy, which can be edited under one version."""
    return [name for name in _REQUIRED if not _is_installed(str(sys.modules[name].__file__), name)]


def is_from_a_library(code: object, *, around: object = None) -> bool:
    """Whether `code` and all that it wraps are library code, apart from `around` and within."""
    return _is_all_library(code, around) and any(
        package_of(layer) in _LIBRARIES for layer in layers_of(code)
    )


def is_stock(member: object, name: str) -> bool:
    """Whether `member` is what a library has defined under that name."""
    return getattr(member, "__name__", None) == name and _is_all_library(member, None)


def layers_of(code: Any, until: object = None) -> Iterator[Any]:
    """A callable and what it wraps, from the outside in."""
    seen = set()
    while code is not None and code is not until and id(code) not in seen:
        seen.add(id(code))
        if isinstance(code, MethodType | staticmethod | classmethod):
            code = code.__func__
            continue
        yield code
        if isinstance(code, functools.partial | functools.partialmethod):
            code = code.func
        else:
            code = getattr(code, "__dict__", {}).get("__wrapped__")


def held_by(function: FunctionType) -> dict[str, object]:
    """A function's default arguments and the variables of its closure."""
    held = {"defaults": function.__defaults__, **(function.__kwdefaults__ or {})}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            held[name] = cell.cell_contents
        except ValueError:
            continue  # The variable has no value yet.
    return held


def _is_all_library(code: object, around: object) -> bool:
    for layer in layers_of(code, around):
        if isinstance(layer, _WITH_SETTINGS) or origin_of(layer) != LIBRARY:
            return False
        # Not every wrapper says what it wraps.
        for held in held_by(layer).values() if isinstance(layer, FunctionType) else ():
            if isinstance(held, torch.autocast):
                return False
            if isinstance(held, FunctionType | MethodType | functools.partial) and any(
                origin_of(each) != LIBRARY for each in layers_of(held, around)
            ):
                return False
    # A library's method, such as `Module.__call__`, runs the code of its object.
    is_bound = isinstance(code, MethodType) and around is None
    return not is_bound or origin_of(getattr(code, "__self__", None)) == LIBRARY


def _home_of(code: object) -> Mapping[str, Any]:
    # `functools.wraps` gives a wrapper the names of what it wraps, but not its globals.
    if isinstance(code, FunctionType):
        return code.__globals__
    if inspect.ismodule(code):
        return vars(code)
    named = code if isinstance(code, type) or inspect.isbuiltin(code) else type(code)
    name = getattr(named, "__module__", None) or "builtins"
    return getattr(sys.modules.get(name), "__dict__", {"__name__": name})


@functools.cache
def _is_standard(file: str) -> bool:
    path = Path(file).resolve()
    return path.is_relative_to(Path(os.__file__).resolve().parent) and not _is_in_a_site(path)


@functools.cache
def _is_installed(file: str, package: str) -> bool:
    path = Path(file)
    # `pip install --target` puts a package anywhere, with its record beside it.
    return _is_in_a_site(path) or any(
        any(folder.parent.glob(f"{package}-*.dist-info/RECORD"))
        for folder in path.parents
        if folder.name == package
    )


def _is_in_a_site(path: Path) -> bool:
    return "site-packages" in path.parts or "dist-packages" in path.parts
