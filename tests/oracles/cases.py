"""The problems that R and PyTorch have solved in the JSON files here."""

import numpy as np
import pandas as pd

import fastglm
from fastglm.families.links import LINKS
from fastglm.reference.families import inverse_link

FAMILIES = {
    "gaussian": "gaussian",
    "binomial": "binomial",
    "proportions": "binomial",
    "poisson": "poisson",
    "gamma": "gamma",
    "inverse_gaussian": "inverse_gaussian",
    "tweedie": fastglm.Tweedie(1.5),
    "negative_binomial": fastglm.NegativeBinomial(0.5),
}
NIST = ["Filip", "Longley", "NoInt1", "NoInt2", "Norris", "Pontius"]
NIST += [f"Wampler{number}" for number in range(1, 6)]


def _generator():
    # The legacy generator's streams are frozen, so these data never change under R's answers.
    return np.random.RandomState(7)


def glm_frame():
    rng = _generator()
    return pd.DataFrame(
        {
            "a": rng.uniform(-1, 1, 300),
            "g": rng.choice(["u", "v", "w"], 300),
            "b": rng.uniform(-1, 1, 300),
            "w": rng.randint(1, 6, 300),
            "o": rng.uniform(-0.02, 0.02, 300),
        }
    )


def glm_case(family, link):
    """A frame whose means lie near 0.45, which every family and link allows, and that intercept."""
    frame, rng = glm_frame(), _generator()
    rng.random_sample(5000)
    start = LINKS[link].predictor(0.45)
    eta = start + frame.o + 0.05 * frame.a - 0.04 * frame.b + 0.05 * (frame.g == "v")
    mu = np.array([inverse_link(link, value)[0] for value in eta])
    draws = {
        "gaussian": lambda: rng.normal(mu, 0.1),
        "binomial": lambda: rng.binomial(1, mu),
        "proportions": lambda: rng.binomial(frame.w, mu) / frame.w,
        "poisson": lambda: rng.poisson(mu),
        "gamma": lambda: rng.gamma(5, mu / 5),
        "inverse_gaussian": lambda: rng.wald(mu, 3),
        "tweedie": lambda: rng.gamma(rng.poisson(3 * np.sqrt(mu)), np.sqrt(mu) / 3),
        "negative_binomial": lambda: rng.poisson(rng.gamma(2, mu / 2)),
    }
    return frame.assign(y=draws[family]()), start


# The rate, batch size, epochs and alpha of torch_results.json.
TORCH_SETTINGS = (0.03, 16, 3, 0.02)


def torch_case():
    frame, _ = glm_case("binomial", "logit")
    return frame[["a", "b", "w"]].to_numpy(float), frame["y"].to_numpy(float)
