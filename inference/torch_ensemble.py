"""A deep ensemble in PyTorch (Lakshminarayanan et al. 2017). Each member predicts a mean and a noise sd.

python -m ppl_compare run --methods reference,inference/torch_ensemble.py:TorchEnsemble:epochs=100
"""

from dataclasses import dataclass

import numpy as np
import torch

from ppl_compare import ExternalMethod, NotApplicable, Predictor


def initialize_layer(layer: torch.nn.Linear, generator: torch.Generator) -> torch.nn.Linear:
    """PyTorch's default, from a private generator, because fits can run in several threads."""
    for parameter in layer.parameters():
        torch.nn.init.uniform_(parameter, -(layer.in_features**-0.5), layer.in_features**-0.5, generator)
    return layer


def predict_normal(network: torch.nn.Module, x: torch.Tensor) -> torch.distributions.Normal:
    mean, raw_sd = network(x).unbind(1)
    return torch.distributions.Normal(mean, torch.nn.functional.softplus(raw_sd) + 1e-3)


@dataclass(frozen=True)
class TorchEnsemble(ExternalMethod):
    members: int = 5
    width: int = 50
    epochs: int = 40
    learning_rate: float = 0.01

    def train_member(self, x: torch.Tensor, y: torch.Tensor, generator: torch.Generator) -> torch.nn.Module:
        network = torch.nn.Sequential(
            initialize_layer(torch.nn.Linear(x.shape[1], self.width, dtype=x.dtype), generator),
            torch.nn.ReLU(),
            initialize_layer(torch.nn.Linear(self.width, 2, dtype=x.dtype), generator),
        )
        optimizer = torch.optim.Adam(network.parameters(), self.learning_rate)
        for _ in range(self.epochs):
            for batch in torch.randperm(len(y), generator=generator).split(100):
                optimizer.zero_grad()
                predict_normal(network, x[batch]).log_prob(y[batch]).mean().neg().backward()
                optimizer.step()
        return network.requires_grad_(False)

    def train(self, x: np.ndarray, y: np.ndarray, seed: int) -> Predictor:
        if y.dtype.kind == "i":
            raise NotApplicable("This example is for regression.")
        generator = torch.Generator().manual_seed(seed)
        networks = [
            self.train_member(torch.tensor(x), torch.tensor(y), generator) for _ in range(self.members)
        ]

        def predict(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            normals = [predict_normal(network, torch.tensor(x)) for network in networks]
            return np.array([n.loc.numpy() for n in normals]), np.array([n.scale.numpy() for n in normals])

        return predict
