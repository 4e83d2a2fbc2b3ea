"""Load a user's model or method from FILE.py:NAME, and hash its code."""

import hashlib
import inspect
import re
import sys
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from ppl_compare.errors import UserError, create_unknown_name_error
from ppl_compare.plugins.dependencies import hash_dependencies as hash_dependencies

ADDRESS = re.compile(r" at 0x[0-9a-f]+")  # the part of a repr that differs between processes
shipped: dict[str, bytes] = {}  # on a cluster's worker, the content of the client's files


@cache
def _load_module(path: Path, source: bytes) -> ModuleType:
    # Named by its content, so that a file called models.py shadows nothing.
    module = ModuleType(f"_ppl_compare_user_{hashlib.sha256(source).hexdigest()}")
    module.__file__ = str(path)
    vars(module)["__source__"] = source
    sys.modules[module.__name__] = module
    sys.path.append(str(path.parent))
    try:
        exec(compile(source, path, "exec"), module.__dict__)
    except Exception as error:
        raise UserError(f"{path.name} failed to load: {type(error).__name__}: {error}") from error
    finally:
        sys.path.remove(str(path.parent))
    return module


def load(reference: str) -> Any:
    file, _, name = reference.rpartition(":")
    if not file.endswith(".py") or not name:
        raise UserError(f"{reference!r} is not of the form FILE.py:NAME.")
    path = Path(file).expanduser().resolve()
    if file not in shipped and not path.is_file():
        raise UserError(f"There is no file {file}.")
    members = vars(_load_module(path, shipped.get(file) or path.read_bytes()))
    if name not in members:
        raise create_unknown_name_error(
            f"name in {file}:", name, (key for key, value in members.items() if callable(value))
        )
    return members[name]


def is_builtin(instance: object) -> bool:
    """Whether the class of a model, method or fit is defined in this package."""
    return type(instance).__module__.startswith("ppl_compare.")


def hash_code(definition: object) -> str:
    """A hash of the file that `definition` was loaded from, or else of its own source."""
    while hasattr(definition, "func"):  # a partial, or a UserModel
        definition = definition.func
    definition = (
        definition if inspect.isfunction(definition) or inspect.isclass(definition) else type(definition)
    )
    try:
        loaded = getattr(sys.modules.get(definition.__module__), "__source__", None)
        source = loaded or Path(inspect.getfile(definition)).read_bytes()
    except OSError, TypeError:  # defined at a prompt or in a notebook
        code = getattr(getattr(definition, "fit", definition), "__code__", None)
        source = code.co_code + repr(code.co_names).encode() if code else b""
    return hashlib.sha256(source + definition.__qualname__.encode()).hexdigest()
