"""The first paper built the plain way: a torch autoencoder, then one scikit-learn MLP a latent feature.

The autoencoder runs in full. An even sample of the regressors is timed, one process a core, and scaled up.
"""

import os
import warnings
from typing import NamedTuple

import numpy as np
import torch
from joblib import Parallel, delayed
from sklearn.neural_network import MLPRegressor
from torch import nn

from common import timed

EPOCHS, LATENTS = 1200, 256
TIMED_REGRESSORS = 16


class Seconds(NamedTuple):
    autoencoder: float
    regressors: float
    transform: float

    @property
    def fit(self) -> float:
        return self.autoencoder + self.regressors


def _fit_regressor(inputs, targets):
    with warnings.catch_warnings(action="ignore"):
        return timed(
            MLPRegressor(hidden_layer_sizes=(50,), learning_rate="adaptive", random_state=0).fit, inputs, targets
        )


def time_recipe(X, y, X_test) -> Seconds:
    torch.manual_seed(0)
    encoder = nn.Sequential(nn.Linear(784, 512), nn.ReLU(), nn.Linear(512, LATENTS), nn.ReLU())
    decoder = nn.Sequential(nn.Linear(LATENTS, 512), nn.ReLU(), nn.Linear(512, 784), nn.Sigmoid())
    optimiser, rows = torch.optim.Adam([*encoder.parameters(), *decoder.parameters()]), torch.from_numpy(X)

    def train():
        for _ in range(EPOCHS):
            for batch in rows[torch.randperm(len(rows))].split(50):
                optimiser.zero_grad()
                nn.functional.mse_loss(decoder(encoder(batch)), batch).backward()
                optimiser.step()

    autoencoder = timed(train)[1]
    with torch.no_grad():
        latents = encoder(rows).numpy()
        first, second = np.nonzero((y[:, None] == y) & ~np.eye(len(y), dtype=bool))
        features = np.linspace(0, LATENTS - 1, TIMED_REGRESSORS).astype(int)
        fits = Parallel(n_jobs=-1)(delayed(_fit_regressor)(latents[first], latents[second, s]) for s in features)
        regressors = np.mean([seconds for _, seconds in fits]) * LATENTS / len(os.sched_getaffinity(0))

        codes, encoding = timed(lambda: encoder(torch.from_numpy(X_test)))
        mapping = timed(lambda: [fitted.predict(codes.numpy()) for fitted, _ in fits])[1] * LATENTS / len(fits)
        return Seconds(autoencoder, float(regressors), encoding + mapping + timed(decoder, codes)[1])
