"""How a method declares its options, and how they are read without importing its module or JAX."""

import ast
import math
from collections.abc import Iterator
from dataclasses import Field, dataclass, field, fields, make_dataclass
from functools import cache
from pathlib import Path

from ppl_compare.errors import UserError


def option[T](
    default: T, help: str, low: float = 0, high: float = math.inf, words: tuple[str, ...] = ()
) -> T:
    """A field whose value is one of `words`, or a number strictly between `low` and `high`."""
    return field(default=default, metadata={"help": help, "range": (low, high), "words": words})


@dataclass(frozen=True)
class Settings:
    def __post_init__(self) -> None:
        for item in fields(self):
            value = getattr(self, item.name)
            if "range" not in item.metadata or value is None or value in item.metadata["words"]:
                continue
            low, high = item.metadata["range"]
            if isinstance(value, str) or not low < value < high:
                number = f"a number above {low:g}" + (f" and below {high:g}" if high < math.inf else "")
                allowed = " or ".join([*item.metadata["words"], *[number] * (low < high)])
                raise UserError(f"The option {item.name} must be {allowed}, not {value!r}.")


@dataclass(frozen=True)
class SamplerOptions(Settings):
    chains: int = option(4, "separate chains", 1, 1025)
    warmup: int = option(300, "tuning iterations, after a start of 104 or more", 9)
    draws: int = option(500, "kept draws a chain", 3, 1e6)


@dataclass(frozen=True)
class HeldNoise(Settings):
    noise: float | str = option(
        "pilot", "pilot (cross-fitted), joint (with the weights), or an sd", words=("pilot", "joint")
    )


@cache
def read_options(module: str, class_name: str) -> type:
    """A dataclass with only the options of a class in this package, built from the module's syntax tree.

    The arguments of each `option(...)` must be literals, and each base class a name from this package.
    """
    if module == __name__:
        return globals()[class_name]
    path = Path(__file__).parents[2].joinpath(*module.split(".")).with_suffix(".py")
    for node in ast.parse(path.read_text(encoding="utf-8")).body:
        match node:
            case ast.ImportFrom(str(source), names) if class_name in [alias.name for alias in names]:
                return read_options(source, class_name)
            case ast.ClassDef(name, bases, body=body) if name == class_name:
                parents = tuple(read_options(module, ast.unparse(base)) for base in bases)
                return make_dataclass(name, _read_fields(body), bases=parents, frozen=True)
    raise LookupError(f"{module} neither defines nor imports {class_name}.")


def _read_fields(statements: list[ast.stmt]) -> Iterator[tuple[str, str, Field]]:
    for statement in statements:
        match statement:
            case ast.AnnAssign(ast.Name(name), annotation, ast.Call(ast.Name("option"), arguments, keywords)):
                named = {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in keywords}
                yield name, ast.unparse(annotation), option(*map(ast.literal_eval, arguments), **named)
