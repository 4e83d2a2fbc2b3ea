"""Method names, and labels such as `dropout:rate=0.5`. Parsing a built-in label needs no JAX."""

import dataclasses
import importlib
import os
import re
import typing
from collections.abc import Iterable
from importlib.metadata import EntryPoint, entry_points
from typing import Any, NamedTuple

from ppl_compare import plugins
from ppl_compare.errors import UserError, create_unknown_name_error
from ppl_compare.inference.settings import Settings, read_options


class Entry(NamedTuple):
    label: str  # a class under `methods/`, as "module.Class", and any options that differ from its defaults
    summary: str

    def locate_class(self) -> tuple[str, str]:
        module, class_name = split(self.label)[0].split(".")
        return f"ppl_compare.inference.methods.{module}", class_name

    def read_defaults(self) -> Settings:
        return _apply_options(read_options(*self.locate_class())(), *split(self.label))


METHODS = {
    "reference": Entry("reference.Reference", "exact and self-tuning; runs until certified"),
    "nuts": Entry("nuts.NUTS", "the No-U-Turn sampler"),
    "hmc": Entry("hmc.HMC", "plain Hamiltonian Monte Carlo"),
    "mclmc": Entry("mclmc.MCLMC", "microcanonical Langevin dynamics, with no Metropolis step"),
    "short-mclmc": Entry(
        "mclmc.MCLMC:chains=2:warmup=10:draws=50:energy_variance=3e-4",
        "two short microcanonical chains: near the reference on an easy posterior, for a tenth of its work",
    ),
    "sghmc": Entry("sghmc.SGHMC", "minibatch HMC, with no Metropolis step"),
    "vi": Entry("vi.VI", "mean-field Gaussian variational inference"),
    "vi-lowrank": Entry("vi.VI:rank=10:steps=256000", "Gaussian variational inference with a low-rank part"),
    "dropout": Entry("dropout.Dropout", "MC dropout with a fixed rate"),
    "concrete-dropout": Entry("concrete_dropout.ConcreteDropout", "MC dropout with learned rates"),
    "ensemble": Entry("ensemble.Ensemble", "members that differ only in their starting weights"),
    "smoothed": Entry("ensemble.Ensemble:smoothing=noise", "members with noise added to their targets"),
    "bootstrap": Entry("ensemble.Ensemble:resample=multinomial", "members with resampled rows"),
    "bayesian-bootstrap": Entry("ensemble.Ensemble:resample=dirichlet", "members with Dirichlet row weights"),
    "smoothed-bootstrap": Entry(
        "ensemble.Ensemble:resample=multinomial:smoothing=noise", "resampled rows and target noise"
    ),
    "randomized-prior": Entry(
        "ensemble.Ensemble:smoothing=noise:prior=drawn", "target noise, and a prior centred on a draw"
    ),
    "laplace": Entry("laplace.Laplace", "Gauss-Newton Laplace with the linearised predictive"),
    "gp": Entry("gp.GP", "the posterior of the infinitely wide network"),
    "map": Entry("ensemble.Ensemble:members=1", "one network, with no uncertainty"),
}
DEFAULT = ("reference", "vi", "laplace", "dropout", "ensemble", "smoothed", "bootstrap", "smoothed-bootstrap")


def find_installed_methods() -> dict[str, EntryPoint]:
    return {point.name: point for point in entry_points(group="ppl_compare.methods")}


def split(label: str) -> tuple[str, list[str]]:
    """A label's name and its options."""
    in_file = re.fullmatch(r"(.+?\.py:[^:=]+)(:.*)?", label)
    name = in_file[1] if in_file else label.partition(":")[0]
    return name, label[len(name) :].split(":")[1:]


def split_label(text: str) -> tuple[str, str]:
    """`mine=dropout:rate=0.1` as its label and its method. Without `LABEL=`, both are `text`."""
    label, equals, specification = (part.strip() for part in text.partition("="))
    file = split(text)[0].rpartition(":")[0]  # a path may contain "="
    if not equals or re.search(r"[:/\\]", label) or (file and os.path.isfile(file)):  # noqa: PTH113
        return text, text
    if not label or not specification:
        raise UserError(f"{text!r} is not of the form LABEL=METHOD.")
    if label in METHODS and label != split(specification)[0]:
        raise UserError(
            f"In {text!r}, the label {label} names a built-in method. Options follow a colon, as in "
            "dropout:rate=0.1."
        )
    return label, specification


def format_specification(instance: object) -> str | None:
    """The shortest text that `method` turns into `instance`. None unless it is a built-in method."""
    location, candidates = (type(instance).__module__, type(instance).__name__), []
    for name, entry in METHODS.items():
        if entry.locate_class() == location:
            defaults = dataclasses.asdict(entry.read_defaults())
            changes = {
                key: getattr(instance, key) for key in defaults if getattr(instance, key) != defaults[key]
            }
            if None not in changes.values():
                candidates.append([name, *(f"{key}={value}" for key, value in changes.items())])
    return min((":".join(words) for words in candidates), key=lambda text: text.count(":"), default=None)


def _parse_value(name: str, text: str, hint: object) -> bool | int | float | str:
    kinds = typing.get_args(hint) if typing.get_origin(hint) is typing.Union else (hint,)
    if bool in kinds and text.lower() in ("true", "false"):
        return text.lower() == "true"
    for kind in (int, float, str):
        try:
            if kind in kinds:
                return kind(text)
        except ValueError:
            continue
    expected = "a whole number" if int in kinds else "true or false" if bool in kinds else "a number"
    raise UserError(f"The option {name} must be {expected}, not {text!r}.")


def _apply_options[T](base: T, name: str, options: list[str]) -> T:
    """`base`, a dataclass, with each `key=value` applied."""
    known = [item.name for item in dataclasses.fields(base)] if dataclasses.is_dataclass(base) else []
    changes = {}
    for text in options:
        key, equals, value = (part.strip() for part in text.partition("="))
        key = key.replace("-", "_")
        if key not in known:
            raise create_unknown_name_error(f"option of {name}:", key, known)
        if not equals or key in changes:
            raise UserError(f"Give the option {key} of {name} once, as {key}=VALUE.")
        changes[key] = _parse_value(key, value, typing.get_type_hints(type(base))[key])
    return dataclasses.replace(base, **changes) if changes else base  # type: ignore[type-var]


def parse(label: str) -> Any:
    """The settings that a label names. For a user's method they are the method itself."""
    name, options = split(split_label(label)[1])
    if name in METHODS:
        return _apply_options(METHODS[name].read_defaults(), name, options)
    if ".py" not in name and name not in find_installed_methods():
        raise create_unknown_name_error("method", name, [*METHODS, *find_installed_methods()])
    found = plugins.load(name) if ".py" in name else find_installed_methods()[name].load()
    if not callable(getattr(found, "fit", None)):
        raise UserError(
            f"{name} is not a method: it has no fit(model, data, key). For another library, subclass "
            "ppl_compare.ExternalMethod."
        )
    try:
        method = found() if isinstance(found, type) else found
    except TypeError as error:
        raise UserError(f"Every option of {name} needs a default: {error}") from error
    return _apply_options(method, name, options)


def method(label: str) -> Any:
    """The method that a label names, ready to fit."""
    config, name = parse(label), split(split_label(label)[1])[0]
    if name not in METHODS:
        return config
    module, class_name = METHODS[name].locate_class()
    return getattr(importlib.import_module(module), class_name)(**dataclasses.asdict(config))


def labels(methods: str | Iterable[str]) -> list[str]:
    """The items of comma-separated text, or a list of labels, checked for empty and repeated labels."""
    items = [item.strip() for item in (methods.split(",") if isinstance(methods, str) else methods)]
    if not items or not all(items):
        raise UserError("The list of methods has an empty name.")
    names = [split_label(item)[0] for item in items] if isinstance(methods, str) else items
    if repeated := [name for name in names if names.count(name) > 1]:
        raise UserError(f"The method {repeated[0]} is named twice.")
    return items


def is_reference(label: str) -> bool:
    return split(label)[0] == "reference"
