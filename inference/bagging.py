"""Bagged trees from scikit-learn (Breiman 1996). Each tree is a draw, and the noise is out of bag.

python -m ppl_compare run --methods reference,inference/bagging.py:Bagging:members=50
"""

from dataclasses import dataclass

import numpy as np
from sklearn.ensemble import BaggingRegressor
from sklearn.tree import DecisionTreeRegressor

from ppl_compare import ExternalMethod, NotApplicable, Predictor


@dataclass(frozen=True)
class Bagging(ExternalMethod):
    members: int = 100
    min_leaf_size: int = 5

    def train(self, x: np.ndarray, y: np.ndarray, seed: int) -> Predictor:
        if y.dtype.kind == "i":
            raise NotApplicable("This example is for regression.")
        tree = DecisionTreeRegressor(min_samples_leaf=self.min_leaf_size)
        ensemble = BaggingRegressor(tree, self.members, random_state=seed).fit(x, y)
        members = list(zip(ensemble.estimators_, ensemble.estimators_features_, strict=True))

        def predict_members(x: np.ndarray) -> np.ndarray:
            return np.array([member.predict(x[:, inputs]) for member, inputs in members])

        # With few members a row can be in every bag. `oob_prediction_` would predict 0 there.
        is_in_bag = [np.isin(np.arange(len(y)), rows) for rows in ensemble.estimators_samples_]
        residuals = y - np.ma.array(predict_members(x), mask=is_in_bag).mean(0)
        noise_sd = float(np.sqrt((residuals**2).mean()))
        return lambda x: (predict_members(x), noise_sd)
