"""Fit scikit-learn's digits on a private Ray, and score held-out rows before and after."""

import sys
from pathlib import Path

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from classpull import CentroidTransformer, evaluate

out = Path(sys.argv[1])
X, y = load_digits(return_X_y=True)
X, X_test, y, y_test = train_test_split(X, y, train_size=300, stratify=y, random_state=0)
transformer = CentroidTransformer(image_shape=(8, 8), ray="local", verbose=True)

transformer.fit(X, y).save(out / "model.safetensors")
print(f"Fitted {len(X)} digits and their {transformer.n_pairs_:,} pairs on a private Ray.")

result = evaluate(X, y, transformer.set_params(ray=None), X_test=X_test, y_test=y_test)
result.save(out, "digits")
print(f"\nOn {len(X_test):,} held-out digits   before   after")
for name in ("linear SVM", "neural network"):
    before, after = (result.metrics["classifiers"][f"{name}, {side}"]["accuracy"] for side in ("before", "after"))
    print(f"{name + ' accuracy':26}{before:7.1%}{after:8.1%}")
before, after = (scores["V"] for scores in result.metrics["clustering"]["k-means++"].values())
print(f"{'K-means V-measure':26}{before:7.3f}{after:8.3f}")
print(f"\nVerdict: {result.verdict.kind}. The report is {out / 'report.html'}")
