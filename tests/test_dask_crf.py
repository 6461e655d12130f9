"""A CRF on a Dask bag is the CRF on its sequences in memory."""

from itertools import pairwise

import dask
import dask.array as da
import dask.bag as db
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from fastglm import CRF, InputError, ParameterError
from tests.partitions import reloaded, residence  # noqa: F401

RNG = np.random.default_rng(0)
# Each partition lacks some labels and some words.
NUMBERS = [(RNG.integers(6, size=RNG.integers(7)) + at // 10).tolist() for at in range(60)]
Y = [["ABCD"[(n + (RNG.random() < 0.1)) // 3] for n in numbers] for numbers in NUMBERS]
TOKENS = [[f"w{n}" for n in numbers] for numbers in NUMBERS]
DICTS = [[{"word": str(n), "size": n / 4} for n in numbers] for numbers in NUMBERS]
ROWS = [np.c_[numbers, np.ones(len(numbers)), np.mod(numbers, 3)] for numbers in NUMBERS]
WEIGHTS = RNG.integers(3, size=60).tolist()
TIGHT = {"delta": 1e-11, "epsilon": 1e-9}


def bag(items, cuts=(0, 0, 1, 25, 25, 40, 60)):
    items = list(items)
    return db.from_delayed([dask.delayed(list)(items[a:b]) for a, b in pairwise(cuts)])


def word_and_label(_previous, label, words, at):
    return {(words[at], label): 1.0}


@pytest.mark.parametrize(
    ("X", "options"),
    [
        (TOKENS, {"min_freq": 3}),
        (DICTS, {"c1": 0.2}),
        (DICTS, {"all_possible_states": True, "constraints": [("A", "D")]}),
        (ROWS, {}),
        ([sparse.csr_array(rows) for rows in ROWS], {}),
        (TOKENS, {"features": ["word[-1]", word_and_label]}),
    ],
)
def test_every_kind_of_token(X, options):
    y = [[None, *labels[1:]] if at == 30 and labels else labels for at, labels in enumerate(Y)]
    whole = CRF(**options, **TIGHT).fit(X, y, sample_weight=WEIGHTS)
    parted = CRF(**options, **TIGHT).fit(bag(zip(X, y, WEIGHTS, strict=True)))
    parted = reloaded(parted)
    assert_allclose(parted.objective_, whole.objective_, rtol=1e-9)
    assert (parted.classes_, set(parted.attributes_)) == (whole.classes_, set(whole.attributes_))
    for name in ("state_features_", "transition_features_", "function_features_"):
        assert getattr(parted, name) == pytest.approx(getattr(whole, name), abs=1e-3)


@pytest.mark.usefixtures("residence")
def test_labels_in_a_bag_of_their_own_and_sequences_to_watch():
    options = {"max_iterations": 5, "features": "word"}
    whole = CRF(**options).fit(TOKENS, Y, TOKENS[::-1], Y[::-1])
    for dev in [(TOKENS, Y), (bag(zip(TOKENS, Y, strict=True)),)]:
        parted = CRF(**options).fit(bag(TOKENS), bag(Y), *dev)
        assert_allclose(parted.dev_history_, whole.dev_history_, rtol=1e-9)


def test_early_stopping_holds_out_a_share_of_each_partition():
    pairs = bag(zip(TOKENS, Y, strict=True))
    model = CRF(c2=1e-6, early_stopping=True, validation_fraction=0.3, patience=2).fit(pairs)
    assert model.dev_history_.argmin() == model.n_iter_ - 3
    assert model.score(pairs) == pytest.approx(model.score(TOKENS, Y))


def test_predictions_are_bags():
    model = CRF().fit(TOKENS, Y)
    with dask.config.set(scheduler="threads"):
        for method in (model.predict, model.predict_marginals, model.predict_nbest):
            assert method(bag(TOKENS)).compute() == method(TOKENS)
        found = model.predict_proba(bag(TOKENS)).compute()
    assert_allclose(np.concatenate(found), np.concatenate(model.predict_proba(TOKENS)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: CRF().fit(bag(TOKENS)), r"tuple of \(sequence, labels\)"),
        (lambda: CRF().fit(bag(TOKENS), Y), "y must be a bag"),
        (lambda: CRF().fit(bag(TOKENS), bag(Y[::-1])), r"partition \d: Sequence 0 has"),
        (lambda: CRF().fit(bag(TOKENS[:25] + DICTS[25:]), bag(Y)), "different kinds"),
        (lambda: CRF().fit(bag([([], [])] * 60)), "no rows"),
        (lambda: CRF().fit(da.ones((4, 2)), ["A"] * 4, lengths=[4]), "Dask bag"),
        (lambda: CRF("ap").fit(bag(TOKENS), bag(Y)), "algorithm='lbfgs'"),
        (lambda: CRF().fit(TOKENS, Y).log_probability(bag(TOKENS), Y), "needed in memory"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((InputError, ParameterError), match=message):
        call()
