"""The six update rules on one logistic regression, whose columns' scales span a factor of 100."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from fastglm import LogisticRegression, optim, plots

RULES = [optim.SGD, optim.Momentum, optim.Nesterov, optim.AdaGrad, optim.RMSprop, optim.Adam]
RATES = {"learning_rate=0.01": 0.01, 'learning_rate="auto"': "auto"}

rng = np.random.default_rng(0)
standard = rng.standard_normal((5000, 10))
X = standard * np.geomspace(0.03, 3, 10)
y = standard.sum(axis=1) / 2 > rng.logistic(size=len(X))
OPTIMUM = LogisticRegression().fit(X, y).objective_


def fit(rate):
    return {
        rule.__name__: LogisticRegression(solver=rule(rate, epochs=30), random_state=0).fit(X, y)
        for rule in RULES
    }


def measure():
    gaps = {
        title: {name: model.objective_ - OPTIMUM for name, model in fit(rate).items()}
        for title, rate in RATES.items()
    }
    return pd.DataFrame(gaps).T.rename_axis("Above the optimum")


def draw():
    figure, panels = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
    for ax, (title, rate) in zip(panels, RATES.items(), strict=True):
        plots.convergence(fit(rate), optimum=OPTIMUM, ax=ax).set(title=title, xlabel="epoch")
    return figure


if __name__ == "__main__":
    print(measure().to_string(float_format="{:.3g}".format))
    draw()
    plt.show()
