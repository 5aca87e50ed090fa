"""Fits ITML to FOLDER/rows.npz and writes FOLDER/components.npy. `rivals.py` runs it in metric-learn's environment."""

import sys
import warnings

import numpy as np
from metric_learn import ITML_Supervised

warnings.simplefilter("ignore")
data = np.load(f"{sys.argv[1]}/rows.npz")
X, y = data["X"].astype(float), data["y"]
rows, first = np.unique(X, axis=0, return_index=True)  # it refuses a pair of equal rows
fitted = ITML_Supervised(n_constraints=300, max_iter=50, random_state=0).fit(rows, y[first])
np.save(f"{sys.argv[1]}/components.npy", fitted.components_)
