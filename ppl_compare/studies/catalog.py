"""The names of probes and bandit tasks, and the bandit's options. Light enough for `list` and `--help`."""

from dataclasses import dataclass, field

from ppl_compare.errors import UserError

PROBES = {
    "concentration": "with more rows, uncertainty falls and risk stays",
    "noise": "with more noise, risk follows it and uncertainty rises",
    "signal": "with a larger function and the same noise, uncertainty changes little",
    "knobs": "the answer does not hang on an arbitrary setting",
    "gap": "uncertainty rises between and beyond the data",
    "swap": "uncertainty is higher where data is sparse, and risk where it is noisy",
    "calibration": "intervals cover functions drawn from the prior at their stated rate",
}
BANDITS = {
    "arms": "four arms with close means far from zero, chosen to show what fixed-rate dropout costs",
    "noisy-arm": "a worse arm that is also very noisy",
    "bernoulli": "four arms that pay 0 or 1",
    "linear": "rewards that are linear in a context",
    "network": "rewards drawn from the network's prior",
    "wheel": "the wheel of Riquelme, Tucker and Snoek (2018)",
}
BASELINES = {
    "uniform": "plays at random",
    "greedy": "plays the best arm of one network",
    "epsilon-greedy": "greedy, but at random for a share --epsilon of the steps",
    "predictive": "samples a reward from randomized-prior's total predictive, noise included",
    "exact": "Thompson sampling in closed form, where there is one",
}
BANDIT_METHODS = (*BASELINES, "randomized-prior", "smoothed-bootstrap", "ensemble", "vi", "dropout:rate=0.5")
MAX_PLAYS = 10_000_000


@dataclass(frozen=True)
class BanditOptions:
    steps: int = field(default=2000, metadata={"help": "decisions in each run"})
    seeds: int = field(default=20, metadata={"help": "runs of each method"})
    every: int = field(default=20, metadata={"help": "steps between refits; fewer at the start"})
    budget: int = field(
        default=400, metadata={"help": "gradients a refit, shared among an ensemble's members"}
    )
    fresh: bool = field(
        default=False, metadata={"help": "whether ensembles redraw their noise at each refit"}
    )
    epsilon: float = field(default=0.05, metadata={"help": "how often epsilon-greedy plays at random"})
    delta: float = field(default=0.95, metadata={"help": "the wheel's inner radius"})

    def __post_init__(self) -> None:
        for name in ("steps", "seeds", "every", "budget"):
            if not isinstance(value := getattr(self, name), int) or value < 1:
                raise UserError(f"--{name} must be a whole number above 0, not {value!r}.")
        for name in ("epsilon", "delta"):
            if not 0 < (value := getattr(self, name)) < 1:
                raise UserError(f"--{name} must be between 0 and 1, not {value!r}.")
        if self.steps * self.seeds > MAX_PLAYS:
            raise UserError(f"Steps times seeds is limited to {MAX_PLAYS:,}.")
