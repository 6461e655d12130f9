"""Huber regression as a family of your own: squared error near the line, absolute error beyond."""

import numpy as np

from fastglm import GLM, Family, LinearRegression

DELTA = 1.0


def loss(y, eta):
    error = abs(eta - y)
    return error**2 / 2 if error <= DELTA else DELTA * (error - DELTA / 2)


def gradient(y, eta):
    return max(-DELTA, min(DELTA, eta - y))


def curvature(y, eta):
    return 1.0 if abs(eta - y) <= DELTA else 0.0


HUBER = Family(loss, gradient, curvature)

if __name__ == "__main__":
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, (2000, 1))
    y = 1 + 2 * x[:, 0] + rng.normal(0, 0.5, 2000)
    y[(x[:, 0] > 8) & (rng.random(2000) < 0.1)] = -100  # a broken sensor

    print(f"True slope 2; least squares finds {LinearRegression().fit(x, y).coef_[0]:.3f}.")
    for solver in ("newton", "lbfgs", "adam"):
        model = GLM(HUBER, solver=solver, random_state=0).fit(x, y)
        print(f"Huber by {solver} finds {model.coef_[0]:.3f}.")
