"""Logistic regression and support vector machines, on a straight and on a bent boundary."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from fastglm import SVC, LogisticRegression, plots

# The log odds of the second class.
BOUNDARIES = {
    "Straight": lambda x0, x1: 3 * (x0 + x1),
    "Bent": lambda x0, x1: 5 * (x1 - 1.5 * np.sin(2 * x0)),
}


def sample(log_odds, n_rows, rng):
    X = rng.uniform(-2, 2, (n_rows, 2))
    return X, (log_odds(*X.T) > rng.logistic(size=n_rows)).astype(int)


def fit(X, y):
    return {
        "Logistic": LogisticRegression().fit(X, y),
        "Linear SVM": SVC(kernel="linear").fit(X, y),
        "RBF SVM": SVC(C=10).fit(X, y),
    }


def measure():
    rng, errors = np.random.default_rng(0), {}
    for case, log_odds in BOUNDARIES.items():
        X, y = sample(log_odds, 20_000, rng)
        fits = pd.DataFrame(fit(*sample(log_odds, 300, rng)) for _ in range(20))
        errors[case] = {name: np.mean([1 - one.score(X, y) for one in fits[name]]) for name in fits}
        errors[case]["The true boundary"] = np.mean((log_odds(*X.T) > 0) != y)
    return pd.DataFrame(errors).T.rename_axis("Error rate")


def draw():
    figure, panels = plt.subplots(2, 3, figsize=(10, 6.2), layout="constrained")
    for row, (case, log_odds) in zip(panels, BOUNDARIES.items(), strict=True):
        X, y = sample(log_odds, 300, np.random.default_rng(1))
        for ax, (name, model) in zip(row, fit(X, y).items(), strict=True):
            plots.decision_regions(model, X, y, ax=ax).set_title(f"{case}: {name}")
    return figure


if __name__ == "__main__":
    print(measure().to_string(float_format="{:.3g}".format))
    draw()
    plt.show()
