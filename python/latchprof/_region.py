"""Regions, through the library that C programs link."""

from __future__ import annotations

import ctypes
import functools
import inspect
import os
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast, overload

from . import _command

Function = TypeVar("Function", bound=Callable[..., Any])

_loading = threading.RLock()
_loaded: list[ctypes.PyDLL] = []


def _library() -> ctypes.PyDLL:
    """A process must have just one, so that its regions nest and share a journal."""
    with _loading:
        if not _loaded:
            _loaded.append(_load())
        return _loaded[0]


def _load() -> ctypes.PyDLL:
    try:
        return ctypes.PyDLL("liblatchprof.so.1", os.RTLD_NOLOAD | os.RTLD_NOW)
    except OSError:
        library, _ = _command.run("internal", "region-library")
    # It stays open, since the loader would take another file at the same path for this one.
    descriptor = os.memfd_create("liblatchprof")
    with open(descriptor, "wb", closefd=False) as file:
        file.write(library)
    loaded = ctypes.PyDLL(f"/proc/self/fd/{descriptor}")
    loaded.latchprof_internal_set_program(bytes(_command.program()))
    return loaded


class Region:
    """What `region` gives. It can be entered again, and by several threads at once."""

    __slots__ = ("_begin", "_end", "_name")

    def __init__(self, name: str) -> None:
        library = _loaded[0] if _loaded else _library()
        # PAPI's end takes the name, so regions of tasks that take turns keep their own times.
        self._begin, self._end = library.latchprof_begin, library.PAPI_hl_region_end
        self._name = name.replace("\0", "\\0").encode(errors="backslashreplace")

    def __enter__(self) -> None:
        self._begin(self._name)

    def __exit__(self, *_: object) -> None:
        self._end(self._name)

    def __call__(self, function: Function) -> Function:
        suspends = (inspect.iscoroutinefunction, inspect.isgeneratorfunction)
        if any(test(function) for test in (*suspends, inspect.isasyncgenfunction)):
            raise TypeError(
                f"{function.__qualname__} returns before its work is done, so a region "
                "would not time it. Use `with` around work that does not await or yield."
            )

        @functools.wraps(function)
        def marked(*arguments: Any, **keywords: Any) -> Any:
            with self:
                return function(*arguments, **keywords)

        return cast(Function, marked)


@overload
def region(name: str, /) -> Region: ...
@overload
def region(function: Function, /) -> Function: ...
def region(subject: str | Function, /) -> Region | Function:
    """Marks a part of the program, which a recording then shows with its kernels.

    Use `with region("name"):`, `@region("name")`, or `@region` for the function's own name.
    """
    if isinstance(subject, str):
        return Region(subject)
    if not callable(subject):
        raise TypeError(f"a region's name must be a str, not {type(subject).__name__}")
    return Region(getattr(subject, "__qualname__", repr(subject)))(subject)
