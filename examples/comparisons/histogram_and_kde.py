"""How near a histogram and a kernel density come to a known density with two unlike peaks."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.stats import norm

from fastglm import Histogram, KernelDensity, plots

NODES = np.linspace(-5, 6, 551)
TRUTH = 0.6 * norm.pdf(NODES, 0, 1) + 0.4 * norm.pdf(NODES, 3, 0.3)


def sample(n_rows, rng):
    broad = rng.random(n_rows) < 0.6
    return np.where(broad, rng.normal(0, 1, n_rows), rng.normal(3, 0.3, n_rows))[:, None]


def fit(X):
    return {
        "Histogram": Histogram("auto").fit(X),
        "KDE, Scott": KernelDensity(bandwidth="scott").fit(X),
        "KDE, Sheather-Jones": KernelDensity(bandwidth="sheather-jones").fit(X),
    }


def squared_error(model):
    return np.trapezoid((np.exp(model.score_samples(NODES[:, None])) - TRUTH) ** 2, NODES)


def measure():
    rng, errors = np.random.default_rng(0), {}
    for n_rows in (200, 2000, 20_000):
        fits = pd.DataFrame(fit(sample(n_rows, rng)) for _ in range(20))
        errors[f"{n_rows:,} rows"] = fits.map(squared_error).mean()
    return pd.DataFrame(errors).T.rename_axis("Integrated squared error")


def draw():
    figure, panels = plt.subplots(1, 2, figsize=(10, 3.6), sharey=True, layout="constrained")
    for ax, n_rows in zip(panels, (200, 2000), strict=True):
        X = pd.DataFrame(sample(n_rows, np.random.default_rng(1)), columns=["x"])
        ax.plot(NODES, TRUTH, "--", color="black", linewidth=1, zorder=3)
        plots.density(fit(X), X, ax=ax).set(title=f"{n_rows:,} rows", ylim=(0, 0.58))
    return figure


if __name__ == "__main__":
    print(measure().to_string(float_format="{:.3g}".format))
    draw()
    plt.show()
