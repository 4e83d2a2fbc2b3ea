"""Does a method's error bar measure uncertainty, or only risk?

Names load on first use, so importing the package is quick and changes no JAX setting.
"""

from importlib import import_module
from typing import Any

_MODULES = {
    "api": ("compare", "load", "Comparison", "probe", "bandit", "sweep"),
    "errors": ("UserError", "NotApplicable"),
    "inference.base": ("Fit", "Method"),
    "inference.external": ("ExternalMethod", "Predictor"),
    "inference.registry": ("method",),
    "models.adapter": ("Data", "Model"),
    "models.dropping": ("drop",),
    "models.inspection": ("adapt",),
    "models.network": ("Network",),
    "studies.conformance": ("check_method",),
    "studies.user_scores": ("Draws",),
}
__all__ = [name for names in _MODULES.values() for name in names]


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"ppl_compare.{module}"), name)
    raise AttributeError(f"module 'ppl_compare' has no attribute {name!r}")
