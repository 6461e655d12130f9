"""Linear and Gaussian-process regression, within their data and beyond them."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from fastglm import GaussianProcessRegressor, LinearRegression, plots

TRUTHS = {"Straight": lambda x: x / 4, "Wavy": lambda x: x / 4 + np.sin(1.5 * x)}
PLACES = {"within": np.linspace(0, 10, 50), "beyond": np.linspace(12, 15, 50)}


def sample(truth, rng):
    x = rng.uniform(0, 10, 40)
    return pd.DataFrame({"x": x}), truth(x) + rng.normal(0, 0.3, len(x))


def fit(X, y):
    return {"Line": LinearRegression().fit(X, y), "GP": GaussianProcessRegressor().fit(X, y)}


def judge(models, X, y, nodes, truth):
    """Each mean's error, and the share of the truth that lies in its 95% band."""
    line, lower, _ = models["Line"].summary(X, y).predict(nodes[:, None])
    process, deviation = models["GP"].predict(nodes[:, None], return_std=True)
    return {
        "Line, error": np.sqrt(np.mean((line - truth) ** 2)),
        "GP, error": np.sqrt(np.mean((process - truth) ** 2)),
        "Line, coverage": np.mean(abs(line - truth) < line - lower),
        "GP, coverage": np.mean(abs(process - truth) < 1.96 * deviation),
    }


def measure():
    rng, results = np.random.default_rng(0), {}
    for case, truth in TRUTHS.items():
        draws = [sample(truth, rng) for _ in range(50)]
        fits = [(fit(X, y), X, y) for X, y in draws]
        for place, nodes in PLACES.items():
            scores = pd.DataFrame(judge(*one, nodes, truth(nodes)) for one in fits)
            results[f"{case}, {place} the data"] = scores.mean()
    return pd.DataFrame(results).T.rename_axis("Truth")


def draw():
    figure, panels = plt.subplots(1, 2, figsize=(10, 3.6), sharey=True, layout="constrained")
    nodes = np.linspace(0, 15, 200)
    for ax, (case, truth) in zip(panels, TRUTHS.items(), strict=True):
        X, y = sample(truth, np.random.default_rng(1))
        ax.plot(nodes, truth(nodes), "--", color="black", linewidth=1, zorder=3)
        plots.fitted_curve(fit(X, y), X, y, limits=(0, 15), ax=ax).set_title(case)
    return figure


if __name__ == "__main__":
    print(measure().to_string(float_format="{:.3g}".format))
    draw()
    plt.show()
