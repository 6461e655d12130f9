"""Linear and quadratic discriminants, on normal classes that do or do not share a covariance."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from fastglm import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis, plots

MODELS = {"LDA": LinearDiscriminantAnalysis, "QDA": QuadraticDiscriminantAnalysis}
# The second class's standard deviations in the first two columns; all others are 1.
SPREADS = {"One covariance": [1, 1], "Two covariances": [0.6, 2.2]}


def sample(spreads, n_rows, n_columns, rng):
    X, y = rng.standard_normal((n_rows, n_columns)), np.arange(n_rows) % 2
    X[y == 1, :2] = X[y == 1, :2] * spreads + [1.2, 1.2]
    return X, y


def measure():
    rng, errors = np.random.default_rng(0), {}
    for case, spreads in SPREADS.items():
        test = sample(spreads, 20_000, 10, rng)
        for n_rows in (40, 2000):
            draws = [sample(spreads, n_rows, 10, rng) for _ in range(50)]
            errors[f"{case}, {n_rows:,} rows"] = {
                name: np.mean([1 - model().fit(X, y).score(*test) for X, y in draws])
                for name, model in MODELS.items()
            }
    return pd.DataFrame(errors).T.rename_axis("Error rate")


def draw():
    figure, panels = plt.subplots(2, 2, figsize=(8, 6.4), layout="constrained")
    for row, (case, spreads) in zip(panels, SPREADS.items(), strict=True):
        X, y = sample(spreads, 300, 2, np.random.default_rng(1))
        for ax, (name, model) in zip(row, MODELS.items(), strict=True):
            plots.decision_regions(model().fit(X, y), X, y, ax=ax).set_title(f"{case}: {name}")
    return figure


if __name__ == "__main__":
    print(measure().to_string(float_format="{:.3g}".format))
    draw()
    plt.show()
