"""Two ways to a straight boundary: model y given x, or x given y."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from fastglm import LinearDiscriminantAnalysis, LogisticRegression, plots

MODELS = {"Logistic": LogisticRegression, "LDA": LinearDiscriminantAnalysis}
# The share of the second class that lies far out on its own side.
FAR_SHARES = {"Normal classes": 0.0, "A far group": 0.25}


def sample(far_share, n_rows, n_columns, rng):
    X, y = rng.standard_normal((n_rows, n_columns)), np.arange(n_rows) % 2
    X[y == 1, 0] += 2
    X[(y == 1) & (rng.random(n_rows) < far_share), :2] += [10, 8]
    return X, y


def measure():
    rng, errors = np.random.default_rng(0), {}
    for case, far_share in FAR_SHARES.items():
        test = sample(far_share, 20_000, 10, rng)
        for n_rows in (120, 5000):
            draws = [sample(far_share, n_rows, 10, rng) for _ in range(50)]
            errors[f"{case}, {n_rows:,} rows"] = {
                name: np.mean([1 - model().fit(X, y).score(*test) for X, y in draws])
                for name, model in MODELS.items()
            }
    return pd.DataFrame(errors).T.rename_axis("Error rate")


def draw():
    figure, panels = plt.subplots(1, 2, figsize=(10, 4), sharey=True, layout="constrained")
    X, y = sample(FAR_SHARES["A far group"], 400, 2, np.random.default_rng(1))
    for ax, (name, model) in zip(panels, MODELS.items(), strict=True):
        plots.decision_regions(model().fit(X, y), X, y, ax=ax).set_title(f"A far group: {name}")
    return figure


if __name__ == "__main__":
    print(measure().to_string(float_format="{:.3g}".format))
    draw()
    plt.show()
