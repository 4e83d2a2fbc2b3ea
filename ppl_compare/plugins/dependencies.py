"""Hash what a user's Python object computes: its code, and the globals, closures and state that it reads.

Installed libraries are identified by name alone. The hash is stable across processes of one Python version.
"""

import dis
import hashlib
import importlib
import importlib.util
import inspect
import re
import site
import sys
import sysconfig
from collections.abc import Callable, Iterator, Mapping, Set
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from itertools import pairwise
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

_LIBRARY_DIRECTORIES = tuple(
    map(Path, [sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()])
)
_IMPLICIT_MEMBER = re.compile(r"_abc_impl|__(?!call__|init__|post_init__)\w+__")
_SCALAR_TYPES = (type(None), bool, int, float, complex, str, bytes, Path)


@cache
def is_library(module_name: str | None) -> bool:
    """Whether a module belongs to this package, to Python or to an installed distribution."""
    package = (module_name or "").partition(".")[0]
    if package == "ppl_compare" or package in sys.builtin_module_names:
        return True
    if package in sys.modules or not package:
        path = getattr(sys.modules.get(package), "__file__", None)
    else:
        path = getattr(importlib.util.find_spec(package), "origin", None)
    if path is None:
        return False
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(Path(path).parts)
    return is_installed or any(map(Path(path).is_relative_to, _LIBRARY_DIRECTORIES))


def _walk_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _walk_code(constant)


@cache
def _find_read_names(code: CodeType) -> list[str]:
    """The names that `code` reads. A list that it only appends to is an output, and is left out."""
    return sorted(
        {
            name
            for nested in _walk_code(code)
            for instruction, following in pairwise(dis.get_instructions(nested))
            if instruction.opname.startswith(("LOAD_", "IMPORT_")) and following.argval != "append"
            if isinstance(name := instruction.argval, str)
        }
    )


def _list_function_dependencies(function: FunctionType) -> list[object]:
    names, namespace = _find_read_names(function.__code__), dict(function.__globals__)
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # the variable is not assigned yet
            namespace[name] = cell.cell_contents
    found: list[object] = [function.__code__, function.__defaults__, function.__kwdefaults__]
    # An attribute of a user's module, such as `config.SCALE`, is followed like a global.
    namespaces, visited = [namespace, *(vars(m) for m in _import_user_modules(function.__code__))], set()
    for namespace in namespaces:
        for name in filter(namespace.__contains__, names):
            value = namespace[name]
            if not isinstance(value, ModuleType):
                found += [name, value]
            elif not is_library(value.__name__) and value not in visited:
                visited.add(value)
                namespaces.append(vars(value))
    return found


@cache
def _find_imported_names(code: CodeType) -> list[str]:
    instructions = (item for nested in _walk_code(code) for item in dis.get_instructions(nested))
    return [item.argval for item in instructions if item.opname == "IMPORT_NAME" and item.argval]


def _import_user_modules(code: CodeType) -> Iterator[ModuleType]:
    """The user's modules that `code` imports inside its body."""
    for name in _find_imported_names(code):
        with suppress(ImportError):
            if not is_library(name):
                yield importlib.import_module(name)


def _list_dependencies(value: object, enclosing_sets: tuple[int, ...]) -> list[object]:
    """The values that determine `value`, one level down."""
    match value:
        case CodeType():
            return [value.co_code, value.co_names, value.co_consts]
        case FunctionType() if not is_library(value.__module__):
            return _list_function_dependencies(value)
        case type() if not is_library(value.__module__):
            members = vars(value).items()
            return [value.__bases__, *(item for item in members if not _IMPLICIT_MEMBER.fullmatch(item[0]))]
        case _ if hasattr(value, "__wrapped__"):  # jax.jit, staticmethod and other decorators
            return [value.__wrapped__]
        case _ if inspect.ismethod(value):
            return [value.__func__, value.__self__]
        case _ if inspect.isroutine(value) or isinstance(value, type | ModuleType):
            return [getattr(value, "__module__", None), getattr(value, "__name__", None)]
        case partial():
            return [value.func, value.args, value.keywords]
        case property():
            return [value.fget]
        case Mapping():
            return list(value.items())
        case Set() if id(value) in enclosing_sets:  # a reference cycle
            return [enclosing_sets.index(id(value))]
        case Set():
            return [*sorted(hash_dependencies(item, (*enclosing_sets, id(value))) for item in value)]
        case list() | tuple():
            return list(value)
    try:  # the state that pickling would save, which covers arrays and data frames
        return [type(value), *value.__reduce_ex__(4)[1:3]]
    except Exception:  # locks, files and other handles hold no value
        return [type(value)]


def hash_dependencies(root: object, enclosing_sets: tuple[int, ...] = ()) -> str:
    """A hash that changes with `root`'s code and state, and with every value that its code names."""
    digest, pending = hashlib.sha256(), [root]
    visited: dict[int, tuple[int, object]] = {}  # holding a value keeps its id from being reused
    while pending:
        value = pending.pop()
        if isinstance(value, _SCALAR_TYPES):
            digest.update(value if isinstance(value, bytes) else ascii(value).encode() + b",")
        elif id(value) in visited:
            digest.update(b"#%d" % visited[id(value)][0])
        else:
            if not isinstance(value, tuple):  # whether equal tuples are one object is up to the compiler
                visited[id(value)] = len(visited), value
            pending += (dependencies := _list_dependencies(value, enclosing_sets))
            digest.update(b"[%d]" % len(dependencies))
    return digest.hexdigest()


@dataclass(frozen=True)
class _VersionedFunction:
    function: Callable
    dependency_hash: str

    def __call__(self, *args: Any) -> Any:
        return self.function(*args)


def key_by_dependencies[F: Callable](function: F) -> F | _VersionedFunction:
    """`function` as a compilation cache key, which changes when a value that a user's function reads does."""
    if is_library(getattr(function, "func", function).__module__):
        return function
    return _VersionedFunction(function, hash_dependencies(function))
