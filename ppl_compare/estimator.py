"""A scikit-learn regressor over any method. It needs the `sklearn` extra."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from ppl_compare.data.dataset import Dataset, Rows
from ppl_compare.data.encoder import Column, Encoder
from ppl_compare.data.preserved_columns import match_parameters
from ppl_compare.inference.base import Method
from ppl_compare.models.binding import adapt_to_dataset, remove_masked_rows
from ppl_compare.models.options import ModelOptions
from ppl_compare.models.user_model import get_data_parameters
from ppl_compare.models.validation import check_indices
from ppl_compare.studies import evaluation
from ppl_compare.studies.compare import resolve_methods
from ppl_compare.studies.model_choice import choose_model
from ppl_compare.studies.problem import Problem, load_user_model


class UncertaintyRegressor(RegressorMixin, BaseEstimator):
    """`method` is a label or a method object. The other arguments are those of `ppl_compare.compare`."""

    def __init__(
        self,
        method: str | Method = "smoothed",
        hidden: tuple[int, ...] = ModelOptions.hidden,
        activation: str = ModelOptions.activation,
        noise: str | float | None = ModelOptions.noise,
        prior_scale: float = ModelOptions.prior_scale,
        model: str | Callable | None = None,
        standardize: bool | None = None,
        seed: int = 0,
        likelihood: str | None = None,
    ) -> None:
        self.method, self.hidden, self.activation, self.noise = method, hidden, activation, noise
        self.prior_scale, self.model, self.standardize, self.seed = prior_scale, model, standardize, seed
        self.likelihood = likelihood

    def _create_dataset(self, X: ArrayLike, y: ArrayLike) -> Dataset:
        x, targets = validate_data(self, X, y, dtype=np.float64, y_numeric=True, ensure_min_samples=2)
        rows = Rows(x, targets.astype(float), np.arange(len(x)))
        names = list(getattr(self, "feature_names_in_", map(str, range(x.shape[1]))))
        fn = load_user_model(self.model)
        parameters = match_parameters(get_data_parameters(fn) if fn else (), names)
        encoder = Encoder(tuple(Column(name, parameter=parameters.get(name)) for name in names), "y")
        dataset = Dataset("table", rows, rows, encoder)
        return remove_masked_rows(adapt_to_dataset(fn, dataset), dataset) if fn else dataset

    def fit(self, X: ArrayLike, y: ArrayLike) -> UncertaintyRegressor:
        dataset, settings = self._create_dataset(X, y), self.get_params(deep=False)
        ((label, method),) = resolve_methods([settings.pop("method")]).items()
        seed = settings.pop("seed")
        self.problem_ = Problem.of(dataset, choose_model(dataset, ModelOptions(**settings))[0])
        self.fit_ = evaluation.fit_and_validate(self.problem_, method, label, seed)
        return self

    def predict_parts(self, X: ArrayLike) -> pd.DataFrame:
        """The columns mean, uncertainty_sd, risk_sd, lower and upper."""
        check_is_fitted(self)
        self.problem_.check_model_unchanged()
        x = validate_data(self, X, dtype=np.float64, reset=False)
        check_indices(self.problem_.model, self.problem_.scaling.inputs(x))
        return evaluation.predict(self.problem_, self.fit_, x)

    def predict(self, X: ArrayLike, return_std: bool = False) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """The mean, and with `return_std` the predictive sd, which combines uncertainty and risk."""
        parts = self.predict_parts(X)
        mean = parts["mean"].to_numpy(copy=True)
        return (mean, np.hypot(parts["uncertainty_sd"], parts["risk_sd"]).to_numpy()) if return_std else mean
