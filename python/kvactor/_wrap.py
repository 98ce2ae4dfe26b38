"""Wraps an engine's methods, so that a plug-in sees calls that the engine does not report."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeAlias

OriginalCall: TypeAlias = Callable[[], Any]


def wrap(owner: object, name: str, hook: Callable[..., Any]) -> None:
    """Runs `hook` in place of a method, or of a module's function.

    The hook gets the call to make, the object, and those of the method's arguments that it names.
    """
    method = getattr(owner, name)
    signature = inspect.signature(method)
    wanted = list(inspect.signature(hook).parameters)[2:]

    @functools.wraps(method)
    def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        values = []
        if wanted:
            bound = signature.bind(self, *args, **kwargs)
            bound.apply_defaults()
            values = [bound.arguments[argument] for argument in wanted]
        return hook(lambda: method(self, *args, **kwargs), self, *values)

    setattr(owner, name, wrapper)
