"""The choice of model. Each field is also a command-line flag, so this imports nothing heavy."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from ppl_compare.errors import UserError, create_unknown_name_error

MAX_WEIGHTS = 100_000
ACTIVATION_NAMES = ("tanh", "relu", "gelu")
NOISE_FORMS = ("constant", "input")
LIKELIHOODS = ("normal", "student-t", "lognormal", "hurdle", "poisson", "negative-binomial", "ordinal")
WITHOUT_NOISE = ("poisson", "ordinal")  # their mean determines their noise


@dataclass(frozen=True)
class ModelOptions:
    hidden: tuple[int, ...] = field(
        default=(50,), metadata={"help": "the width of each hidden layer; 0 gives a linear model"}
    )
    activation: str = field(default="tanh", metadata={"help": "tanh, relu or gelu"})
    noise: str | float | None = field(
        default=None,
        metadata={
            "help": "constant, input, or the known sd in the target's units (default: cross-validated)"
        },
    )
    prior_scale: float = field(default=1.0, metadata={"help": "the prior sd of a bias; weights follow it"})
    model: str | Callable | None = field(
        default=None, metadata={"help": "your own NumPyro model, as FILE.py:FUNCTION, or 'linear'"}
    )
    standardize: bool | None = field(
        default=None,
        metadata={"help": "whether to standardise inputs and target (default: built-in network only)"},
    )
    likelihood: str | None = field(
        default=None,
        metadata={"help": f"{', '.join(LIKELIHOODS)} (default: cross-validated, or normal with --noise)"},
    )

    def __post_init__(self) -> None:
        def set_field(name: str, value: object) -> None:
            object.__setattr__(self, name, value)

        widths = (self.hidden,) if isinstance(self.hidden, int | str) else tuple(self.hidden)
        if self.model == "linear" or [str(width) for width in widths] == ["0"]:
            widths = ()
        if not all(str(width).isdecimal() and int(width) > 0 for width in widths):
            raise UserError(f"--hidden takes whole numbers above 0, such as 50,50, not {self.hidden!r}.")
        set_field("hidden", tuple(map(int, widths)))
        set_field("model", None if self.model == "linear" else self.model)
        set_field("standardize", self.model is None if self.standardize is None else self.standardize)
        if self.activation not in ACTIVATION_NAMES:
            raise create_unknown_name_error("activation", str(self.activation), ACTIVATION_NAMES)
        if self.likelihood not in (None, *LIKELIHOODS):
            raise create_unknown_name_error("likelihood", str(self.likelihood), LIKELIHOODS)
        if self.noise is not None and self.noise not in NOISE_FORMS:
            try:
                set_field("noise", float(self.noise))
            except ValueError:
                raise create_unknown_name_error("noise model", str(self.noise), NOISE_FORMS) from None
            _check_positive("--noise", self.noise)
            if self.likelihood not in (None, "normal", "student-t"):
                raise UserError(f"A known --noise sd needs normal or student-t, not {self.likelihood}.")
        if self.noise == "input" and self.likelihood in WITHOUT_NOISE:
            raise UserError(f"--noise input does not apply to {self.likelihood}, whose mean sets its noise.")
        _check_positive("--prior-scale", self.prior_scale)
        set_field("prior_scale", float(self.prior_scale))


def _check_positive(flag: str, value: object) -> None:
    if not (isinstance(value, int | float) and 0 < value < math.inf):
        raise UserError(f"{flag} must be a number above 0, not {value!r}.")
