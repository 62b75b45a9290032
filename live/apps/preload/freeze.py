"""Keeps Python's collector away from what a fork server has loaded.

To collect a large framework at its exit takes a copy as long as its operation does. The program
could tell only through a finalizer, so nothing stays frozen where it has one of its own.
"""

import atexit
import gc
import sys
import types

LIBRARY = {*getattr(sys, "stdlib_module_names", ()), "psycopg", "asyncpg", "sqlalchemy"}


def is_own(module: object) -> bool:
    return str(module).split(".")[0] not in LIBRARY


def has_finalizer() -> bool:
    objects = gc.get_objects()
    methods = (getattr(kind, "__del__", None) for kind in set(map(type, objects)))
    frames = (one.gi_frame for one in objects if type(one) is types.GeneratorType)
    return any(
        isinstance(method, types.FunctionType) and is_own(method.__module__) for method in methods
    ) or any(frame and is_own(frame.f_globals.get("__name__")) for frame in frames)


def at_exit() -> None:
    if has_finalizer():
        gc.unfreeze()


if not has_finalizer():
    gc.freeze()
    atexit.register(at_exit)
