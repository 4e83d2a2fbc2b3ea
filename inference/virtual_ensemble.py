"""CatBoost's virtual ensemble (Malinin et al. 2021): truncations of one model trained with Langevin noise.

python -m ppl_compare run --methods reference,inference/virtual_ensemble.py:VirtualEnsemble
"""

from dataclasses import dataclass

import numpy as np
from catboost import CatBoostRegressor

from ppl_compare import ExternalMethod, NotApplicable, Predictor


@dataclass(frozen=True)
class VirtualEnsemble(ExternalMethod):
    members: int = 10
    iterations: int = 500

    def train(self, x: np.ndarray, y: np.ndarray, seed: int) -> Predictor:
        if y.dtype.kind == "i":
            raise NotApplicable("This example is for regression.")
        booster = CatBoostRegressor(
            iterations=self.iterations,
            loss_function="RMSEWithUncertainty",
            posterior_sampling=True,
            random_seed=seed,
            verbose=False,
            allow_writing_files=False,
        ).fit(x, y)

        def predict(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            mean, variance = booster.virtual_ensembles_predict(x, virtual_ensembles_count=self.members).T
            return mean, np.sqrt(variance)

        return predict
