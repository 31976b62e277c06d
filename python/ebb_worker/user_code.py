"""Loads a user's file, and reports what goes wrong in it."""

import asyncio
import functools
import importlib.machinery
import inspect
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

# What a call may raise without ending the worker. A cancelled task raises no Exception.
FAILURES = (Exception, asyncio.CancelledError)

# Clients and locks belong to the loop that first uses them, so all calls share one.
LOOP = asyncio.new_event_loop()

_printed_tracebacks: set[tuple[object, ...]] = set()


class UsageError(Exception):
    """The user's code does not fit what the worker expects. A traceback would not help."""


def module_name(path: Path) -> str:
    """The file's own name, by which `multiprocessing` imports it, unless another module has it."""
    name = path.stem
    taken = name in sys.modules or name in sys.stdlib_module_names
    if taken or not name.isidentifier() or importlib.machinery.PathFinder.find_spec(name):
        return "ebb_user_module"
    return name


@functools.cache
def run_file(path: Path) -> ModuleType:
    """Runs the file, once, as a module that can import its neighbours."""
    path = path.absolute()
    if not path.is_file():
        raise UsageError(f"there is no file {path}")
    module = ModuleType(module_name(path))
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # Dataclasses and pickle look for it there.
    sys.path.insert(0, str(path.parent))
    sys.argv = [str(path)]
    asyncio.set_event_loop(LOOP)
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


def load(path: Path, name: str) -> Any:
    """The object `name` of the file."""
    module = run_file(path)
    if not hasattr(module, name):
        functions = [key for key, value in vars(module).items() if inspect.isfunction(value)]
        raise UsageError(
            f"the file has no '{name}'. Its functions: {', '.join(functions) or 'none'}"
        )
    return getattr(module, name)


def explain(error: BaseException) -> str:
    """Describes a failure in one line. Its traceback is printed the first time that it occurs."""
    if isinstance(error, UsageError):
        return str(error)
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith("<ebb_worker")
    ]
    origin = (type(error), *((frame.filename, frame.lineno) for frame in frames))
    if origin not in _printed_tracebacks:
        _printed_tracebacks.add(origin)
        traceback.print_exception(error)
    place = f" at {Path(frames[-1].filename).name}:{frames[-1].lineno}" if frames else ""
    return f"{type(error).__name__}{place}: {str(error)[:10_000]}"
