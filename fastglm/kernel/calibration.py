"""Probabilities from an SVM: Platt's sigmoid for each pair of classes, then coupled."""

from itertools import combinations

import numpy as np
from scipy.special import expit

from fastglm.core.types import Floats
from fastglm.kernel.pairs import Trainer
from fastglm.linear.regressors import GLM
from fastglm.pairwise.forms import Form
from fastglm.pairwise.operator import Operator

N_FOLDS = 5


def _held_out_decisions(trainer: Trainer, form: Form | None, rng: np.random.Generator) -> Floats:
    """(rows, classes - 1): each row's decision against each other class, from a fit without it."""
    sample, k = trainer.sample, trainer.n_classes
    labels = sample.y.astype(np.intp)
    folds = np.empty(len(sample), np.intp)
    folds[np.lexsort([rng.random(len(sample)), labels])] = np.arange(len(sample)) % N_FOLDS
    # A class of one row has to stay in every fit.
    alone = np.bincount(labels)[labels] == 1
    pair_of = np.zeros((k, k), np.intp)
    pair_of[np.triu_indices(k, 1)] = np.arange(k * (k - 1) // 2)
    pair_of = (pair_of + pair_of.T)[~np.eye(k, dtype=bool)].reshape(k, k - 1)

    decisions, height = np.empty((len(sample), k - 1)), max(2**21 // k**2, 64)
    for fold in range(min(N_FOLDS, len(sample))):
        pairs = trainer.fit(np.flatnonzero((folds != fold) | alone))[0]
        operator = None if form is None else Operator(form, pairs.centers)
        held_out = np.flatnonzero(folds == fold)
        for rows in np.split(held_out, range(height, len(held_out), height)):
            every = pairs.decide(operator, sample.points[rows]).T
            decisions[rows] = np.take_along_axis(every, pair_of[labels[rows]], axis=1)
    return decisions


def fit_sigmoids(trainer: Trainer, form: Form | None, rng: np.random.Generator) -> Floats:
    """(2, pairs): the slope and the offset that turn a decision into log odds."""
    decisions, sample = _held_out_decisions(trainer, form, rng), trainer.sample
    members = [np.flatnonzero(sample.y == label) for label in range(trainer.n_classes)]
    sigmoids = []
    for first, second in combinations(range(trainer.n_classes), 2):
        no, yes = members[first], members[second]
        x = np.concatenate([decisions[no, second - 1], decisions[yes, first]])
        # Platt's targets stop short of 0 and 1, so that separated classes have a finite slope.
        targets = np.repeat([1 / (len(no) + 2), 1 - 1 / (len(yes) + 2)], [len(no), len(yes)])
        weights = sample.weights[np.concatenate([no, yes])]
        model = GLM("binomial", alpha=0).fit(x[:, None], targets, weights)
        slope, offset = model.coef_[0], model.intercept_
        if slope <= 0:
            # Decisions that were no use on held-out rows must not be turned upside down.
            share = np.average(targets, weights=weights)
            slope, offset = 1e-3, np.log(share / (1 - share))
        sigmoids.append((slope, offset))
    return np.array(sigmoids).T


def log_probabilities(log_odds: Floats, k: int) -> Floats:
    """(points, classes), from the pairs' log odds, by Wu, Lin and Weng's second method.

    With r[i, j] = P(i | i or j), it minimises the sum of (r[j, i] p[i] - r[i, j] p[j])^2.
    """
    first, second = np.triu_indices(k, 1)
    later = expit(log_odds.T).clip(1e-7, 1 - 1e-7)
    r = np.zeros((len(later), k, k))
    r[:, second, first], r[:, first, second] = later, 1 - later
    squares = -r * r.transpose(0, 2, 1)
    np.einsum("nii->ni", squares)[:] = np.einsum("nji,nji->ni", r, r)
    # Adding 1 everywhere makes the matrix regular, and changes nothing where sum(p) = 1.
    p = np.maximum(np.linalg.solve(squares + 1, np.ones(k)), 1e-15)
    return np.log(p / p.sum(axis=1, keepdims=True))
