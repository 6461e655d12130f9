"""The structured kernels against their twins. These also run in the other vector builds."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from fastglm import CRF, InputError, MemoryLimitError, forward_backward, viterbi
from fastglm.optim._orthants import least_subgradient, step_within_orthant
from fastglm.reference import orthants
from fastglm.reference import structured as reference
from fastglm.structured._attributes import read_features
from fastglm.structured._choices import Choices, ChoiceSums
from fastglm.structured._lattice import Lattice
from fastglm.structured._vocabulary import Vocabulary
from fastglm.structured.lattice import best_paths
from fastglm.structured.templates import DEFAULT_TEMPLATES, compile_templates
from tests.chains import array_data, chain_data, enumerated_loss, weights_of
from tests.support import seeds


def random_lattice(seed, length, n_labels, per_step, spread=1.0, forbidden=0.0):
    rng = np.random.default_rng(seed)
    scores = spread * rng.normal(size=(length, n_labels))
    transitions = spread * rng.normal(size=(length - 1,) * per_step + (n_labels, n_labels))
    for array in (scores, transitions):
        array[rng.random(array.shape) < forbidden] = -np.inf
    scores[:, 0], transitions[..., 0, 0] = -spread, -spread
    return scores, transitions, np.broadcast_to(transitions, (length - 1, n_labels, n_labels))


@pytest.mark.parametrize("per_step", [False, True])
@pytest.mark.parametrize("forbidden", [0, 0.3])
@pytest.mark.parametrize("spread", [1, 100, 3000])
@given(seeds, st.integers(1, 5), st.integers(1, 4))
def test_small_chains_equal_enumeration(spread, forbidden, per_step, seed, length, n_labels):
    scores, transitions, tables = random_lattice(
        seed, length, n_labels, per_step, spread, forbidden
    )
    paths = reference.path_scores(scores, tables, n_labels)
    log_z = reference.log_sum_exp(paths.values())
    marginals, pairs = np.zeros(scores.shape), np.zeros(tables.shape)
    for path, score in paths.items():
        marginals[range(length), path] += np.exp(score - log_z)
        pairs[range(length - 1), path[:-1], path[1:]] += np.exp(score - log_z)
    found = forward_backward(scores, transitions)
    assert_allclose(found.log_partition, log_z, rtol=1e-12, atol=1e-12)
    assert_allclose(found.marginals, marginals, atol=1e-10)
    assert_allclose(found.pair_marginals, pairs if per_step else pairs.sum(axis=0), atol=1e-10)

    ranked = sorted((score for score in paths.values() if score > -np.inf), reverse=True)
    labels, score = viterbi(scores, transitions)
    assert_allclose([score, paths[tuple(labels)]], ranked[0])
    lattice = Lattice(n_labels, length, per_step)
    lattice.load(scores, transitions)
    best = best_paths(lattice, 40)
    assert_allclose([path.score for path in best], ranked[:40], atol=1e-8)
    assert_allclose([paths[tuple(path.labels)] for path in best], ranked[:40], atol=1e-8)
    assert len({tuple(path.labels) for path in best}) == len(best)


@pytest.mark.parametrize("per_step", [False, True])
@pytest.mark.parametrize("n_labels", [7, 8, 9, 17, 25, 33, 41, 49, 64, 70])
def test_every_width_equals_the_twin(n_labels, per_step):
    scores, transitions, tables = random_lattice(n_labels, 6, n_labels, per_step, 3, 0.1)
    log_z, marginals = reference.forward_backward(scores.tolist(), tables.tolist())
    found = forward_backward(scores, transitions)
    assert_allclose(found.log_partition, log_z, rtol=1e-13)
    assert_allclose(found.marginals, marginals, atol=1e-12)
    assert viterbi(scores, transitions).labels.tolist() == reference.viterbi(scores, tables)[1]


def test_a_path_that_underflows_twice_can_still_win():
    scores = np.zeros((2003, 2))
    scores[:, 1] = [-800, *[1] * 2001, -800]
    apart = np.array([[0, -np.inf], [-np.inf, 0]])
    found = forward_backward(scores, apart)
    assert_allclose(found.log_partition, 401)
    assert_allclose(found.marginals[:, 1], 1)


def test_pair_counts_of_a_long_chain_agree_between_the_two_methods():
    scores, transitions, tables = random_lattice(0, 300, 5, False)
    each = forward_backward(scores, tables)
    assert_allclose(forward_backward(scores, transitions).pair_marginals, each[2].sum(axis=0))


def test_an_empty_chain():
    assert forward_backward(np.zeros((0, 3)), np.zeros((3, 3))).log_partition == 0
    assert viterbi(np.zeros((0, 3)), np.zeros((0, 3, 3))).labels.shape == (0,)


@pytest.mark.parametrize("function", [viterbi, forward_backward])
@pytest.mark.parametrize(
    ("scores", "transitions", "message"),
    [
        ([1, 2], [[0]], "shape .positions, labels."),
        ([[1, 2]], [[0]], r"must have shape \(2, 2\)"),
        ([[1], [np.nan]], [[0]], r"scores\[1, 0\] is nan"),
        ([[1], [1]], [[np.inf]], r"transitions\[0, 0\] is inf"),
        ([[1], [1]], [[-np.inf]], "Every path is forbidden"),
        ([[1e308], [1e308]], [[0]], "too large"),
    ],
)
def test_bad_scores(function, scores, transitions, message):
    with pytest.raises(InputError, match=message):
        function(scores, transitions)


def test_a_lattice_that_cannot_fit_is_refused():
    with pytest.raises(MemoryLimitError, match="shorter sequences"):
        Lattice(500, 10**9, False)


text = st.text(st.characters(exclude_categories=["Cs"]), max_size=20)
values = st.recursive(
    text | st.booleans() | st.floats(-9, 9) | st.integers(-9, 9) | st.lists(text, max_size=3),
    lambda inner: st.dictionaries(text, inner, max_size=3),
)


def named(vocabulary, starts, numbers, values):
    names = vocabulary.names()
    pairs = [(names[n], 1 if values is None else values[i]) for i, n in enumerate(numbers)]
    return [pairs[a:b] for a, b in zip(starts[:-1], starts[1:], strict=True)]  # noqa: RUF007


@given(st.lists(st.lists(text) | st.dictionaries(text, values, max_size=4), max_size=5))
def test_feature_reader_equals_the_twin(tokens):
    vocabulary = Vocabulary()
    found = read_features([tokens], vocabulary, True)
    assert named(vocabulary, *found) == list(map(reference.attributes_of, tokens))


@given(st.lists(st.tuples(text | st.text("aB1-ßİéか漢カーन्", max_size=8), text), max_size=5))
def test_templates_equal_the_twin(rows):
    templates, vocabulary = (*DEFAULT_TEMPLATES, "column1[-1]|prefix2[+2]"), Vocabulary()
    found = compile_templates(templates).read([rows, []], vocabulary, True, True)
    assert named(vocabulary, *found) == [
        [(reference.apply_template(template, rows, t), 1) for template in templates]
        for t in range(len(rows))
    ]


def test_vocabulary_tells_similar_names_apart_and_pickles():
    names = ["", "\0", "a", "a\0", *(f"long common prefix {i}" for i in range(40_000))]
    vocabulary = pickle.loads(pickle.dumps(Vocabulary(names + names)))
    assert vocabulary.names() == names
    numbers = read_features([[[*names, "new"]]], vocabulary, False)[1]
    assert numbers.tolist() == [*range(len(names)), -1]


@pytest.mark.parametrize(("n_labels", "longest"), [(3, 4), (18, 2)])
@pytest.mark.parametrize("kind", ["features", "arrays"])
def test_the_objective_and_its_stationary_point_equal_enumeration(kind, n_labels, longest):
    make = chain_data if kind == "features" else array_data
    X, y = make(n_sequences=12, longest=longest, n_labels=n_labels)
    if n_labels > 3:
        y = [[f"L{(3 * i + t) % n_labels:02}" for t in range(len(x))] for i, x in enumerate(X)]
        X, y = X + [x[:1] for x in X] * 2, y + [[f"L{i % n_labels:02}"] for i in range(24)]
    weights = np.linspace(0.5, 2, len(X))
    model = CRF(c2=0.3, delta=0, epsilon=1e-9).fit(X, y, sample_weight=weights)
    how = {"attributes_of": lambda row: [(f"x{j}", v) for j, v in enumerate(row)]}
    loss, gradient = enumerated_loss(model, X, y, weights, **how if kind == "arrays" else {})
    found = weights_of(model)
    ridge = {name: 0 if name[0] == "intercept" else 0.3 for name in found}
    assert_allclose(model.objective_, loss + sum(ridge[k] * w * w for k, w in found.items()))
    assert max(abs(gradient[k] + 2 * ridge[k] * w) for k, w in found.items()) < 1e-5


@given(seeds)
def test_choice_sums_equal_the_twin(seed):
    rng = np.random.default_rng(seed)
    counts, w, example_weights = [1, 3, 11], rng.normal(size=5), rng.random(3)
    rows = rng.normal(size=(15, 5)) * (rng.random((15, 5)) < 0.6)
    offsets, chosen = np.cumsum([0, *counts]), np.array([0, 2, 14])
    starts = np.cumsum([0, *(rows != 0).sum(axis=1)])
    choices = Choices(offsets, starts, np.nonzero(rows)[1].astype("i4"), rows[rows != 0], 5)
    sums, hessian = ChoiceSums(choices, chosen, example_weights, w), np.zeros((5, 5))
    sums.add(0, 3)
    sums.add_hessian(hessian, 0, 3)
    loss, gradient, weights = sums.loss, sums.gradient_array, dict(enumerate(w))
    for i, weight in enumerate(example_weights):
        own = range(offsets[i], offsets[i + 1])
        options = [dict(enumerate(rows[r])) for r in own]
        value, slope = reference.choice_loss(options, [r == chosen[i] for r in own], weights)
        loss, gradient = loss - weight * value, gradient - weight * np.array([*slope.values()])
        hessian -= weight * np.array(
            [[reference.choice_hessian(options, weights, a, b) for a in weights] for b in weights]
        )
        shares = np.exp(choices.log_probabilities(w)[own])
        assert_allclose(shares, reference.probabilities(options, weights))
    assert_allclose([loss, *gradient, *hessian.ravel()], 0, atol=1e-12)


@given(seeds)
def test_orthant_sweeps_equal_the_twins(seed):
    rng = np.random.default_rng(seed)
    x, gradient, ascent, lasso = rng.normal(size=(4, 37)) * (rng.random((4, 37)) < 0.7)
    lasso = abs(lasso)
    slope = least_subgradient(x, gradient, lasso)
    assert_allclose(slope, list(map(orthants.least_subgradient, x, gradient, lasso)))
    moved, penalty = step_within_orthant(x, 0.5, ascent, slope, lasso)
    assert_allclose(moved, list(map(orthants.orthant_step, x, ascent / 2, slope, lasso)))
    assert_allclose(penalty, lasso @ abs(moved))
