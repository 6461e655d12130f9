"""The CRF against enumeration and CRFsuite, and its invariances."""

import pickle
import re
import unicodedata

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
import sklearn_crfsuite
from hypothesis import given, settings
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import expon
from sklearn.base import clone
from sklearn.metrics import make_scorer
from sklearn.model_selection import RandomizedSearchCV, cross_val_score

import fastglm
from benchmarks.datasets import need
from benchmarks.tagging import TEMPLATES, ewt, features_of
from fastglm import CRF, metrics, optim, scorers
from fastglm.reference import structured as reference
from tests.chains import (
    EXACT,
    agrees,
    array_data,
    chain_data,
    enumerated_loss,
    flat,
    options_of,
    weights_of,
    word_data,
)
from tests.support import run_python, seeds

X, Y = chain_data()
NEW, NEW_Y = chain_data(1, n_sequences=8, longest=4)


def assert_same_weights(found, expected, atol=1e-5):
    for key in found.keys() | expected.keys():
        assert abs(found.get(key, 0) - expected.get(key, 0)) <= atol, key


def assert_stationary(model, gradient, c2, c1=0.0):
    for name, w in weights_of(model).items():
        assert abs(gradient[name] + 2 * c2 * w + c1 * np.sign(w)) < 1e-4, name


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"c2": 0.1, "all_possible_transitions": True},
        {"all_possible_states": True},
        {"min_freq": 3},
        {"min_freq": 2, "all_possible_states": True, "all_possible_transitions": True},
        {"c1": 0.4, "c2": 0.05},
    ],
    ids=str,
)
def test_equals_crfsuite(options):
    X, y = chain_data(n_labels=5)
    for tokens in X:
        for token in tokens:
            token["nested"] = {"list": [token["word"], "x"], "deep": {"flag": token["odd"]}}
    ours = CRF(**options, **EXACT).fit(X, y)
    theirs = sklearn_crfsuite.CRF(**options, delta=1e-13, epsilon=1e-9).fit(X, y)
    assert_allclose(ours.objective_, theirs.training_log_.last_iteration["loss"], atol=1e-5)
    assert ours.state_features_.keys() == theirs.state_features_.keys()
    assert_same_weights(ours.state_features_, theirs.state_features_, 1e-4)
    assert_same_weights(ours.transition_features_, theirs.transition_features_, 1e-4)
    assert sorted(ours.attributes_) == sorted(theirs.attributes_)
    assert ours.num_attributes_ == theirs.num_attributes_
    assert ours.classes_ == sorted(theirs.classes_)
    assert ours.predict(NEW) == list(theirs.predict(NEW))
    assert ours.predict_single(NEW[0]) == theirs.predict_single(NEW[0])
    assert ours.score(NEW, NEW_Y) == pytest.approx(theirs.score(NEW, NEW_Y))
    for a, b in zip(
        flat(ours.predict_marginals(NEW)), flat(theirs.predict_marginals(NEW)), strict=True
    ):
        assert_same_weights(a, b, 1e-4)


def test_takes_every_parameter_of_sklearn_crfsuite():
    theirs = sklearn_crfsuite.CRF().get_params()
    assert CRF(**theirs).fit(X, Y).objective_ == CRF().fit(X, Y).objective_


def test_default_stopping_on_real_text_is_as_low_as_crfsuite():
    words, tags = (part[:400] for part in ewt("dev"))
    X = list(map(features_of, words))
    for c1 in (0, 0.1):
        options = {"c1": c1, "c2": 0.1, "all_possible_transitions": True}
        theirs = sklearn_crfsuite.CRF(**options).fit(X, tags).training_log_.last_iteration["loss"]
        assert theirs * (1 - 1e-3) < CRF(**options).fit(X, tags).objective_ <= theirs * (1 + 1e-5)


def test_templates_equal_the_same_features_as_lists():
    words, tags = word_data()
    options = {"c2": 0.1, "all_possible_transitions": True}
    listed = CRF(**options).fit(list(map(features_of, words)), tags)
    assert CRF(features=TEMPLATES).fit(words, tags).state_features_ == listed.state_features_


def test_the_example_tags_english():
    paths = [need(f"en_ewt-ud-{part}.conllu.gz") for part in ("train", "test")]
    done = run_python("examples/tagger.py", *paths)
    assert (done.returncode, done.stderr) == (0, "")
    assert float(re.findall(r"accuracy: ([\d.]+)%", done.stdout)[0]) >= 95
    assert done.stdout.splitlines()[1].endswith(" PRON VERB ADP DET NOUN")


@pytest.mark.parametrize("constraints", [None, [("L00", "L01"), (None, "L02"), ("L01", None)]])
def test_decoding_equals_enumeration(constraints):
    def allowed(path):
        steps = zip((None, *path), (*path, None), strict=True)
        return not set(steps) & set(constraints or ())

    kept = [i for i, labels in enumerate(Y) if allowed(labels)]
    model = CRF(constraints=constraints).fit([X[i] for i in kept], [Y[i] for i in kept])
    for x in NEW:
        options = {path: own for path, own in options_of(model, x).items() if allowed(path)}
        shares = reference.probabilities(list(options.values()), weights_of(model))
        for forced in ([None] * len(x), [None] * (len(x) - 1) + ["L00"]):
            paths = {p: s for p, s in zip(options, shares, strict=True) if agrees(p, forced)}
            total, ranked = sum(paths.values()), sorted(paths, key=paths.get, reverse=True)
            assert_allclose(model.log_probability([x], [forced]), np.log(total), atol=1e-12)
            assert model.predict_single(x, forced=forced) == list(ranked[0])
            best = model.predict_nbest([x], 7, forced=[forced])[0]
            assert_allclose([share for _, share in best], [paths[p] / total for p in ranked[:7]])
            assert_allclose(
                [share for _, share in best], [paths[tuple(p)] / total for p, _ in best]
            )
            for t, marginals in enumerate(model.predict_marginals_single(x, forced=forced)):
                for label, share in marginals.items():
                    assert_allclose(
                        share, sum(s for p, s in paths.items() if p[t] == label) / total
                    )
    assert np.isinf(model.log_probability([X[0][:1]], [["L02"]])[0]) == bool(constraints)


def test_partial_labels_and_constraints_in_training_equal_enumeration():
    def allowed(path):
        return ("L02", "L02") not in zip(path, path[1:], strict=False)  # noqa: RUF007

    rng = np.random.default_rng(0)
    y = [[v if allowed(labels) and rng.random() < 0.6 else None for v in labels] for labels in Y]
    model = CRF(constraints=lambda a, b: not a == b == "L02", **EXACT).fit(X, y)
    loss, gradient = enumerated_loss(model, X, y, allowed=allowed)
    assert_allclose(model.objective_, loss + sum(w * w for w in weights_of(model).values()))
    assert_stationary(model, gradient, 1)
    assert len(model.transition_features_) == 8


def step_features(previous, label, x, i):
    return {(previous, label, x[i]): 1, "stays": (previous == label) * (i - 1.5), label: i == 0}


@pytest.mark.parametrize("templates", [[], ["word"]])
def test_functions_and_input_dependent_transitions_equal_enumeration(templates):
    words, y = word_data(longest=4)
    y[0][0] = None
    model = CRF(features=[*templates, step_features], c2=0.5, **EXACT).fit(words, y)
    how = {"function": step_features, "attributes_of": lambda w: [(f"word:{w}", 1)]}
    assert_stationary(model, enumerated_loss(model, words, y, **how)[1], 0.5)
    assert bool(model.state_features_) == bool(templates)
    x = ["w1", "unseen", "w4"]
    options = options_of(model, x, **how)
    shares = reference.probabilities(list(options.values()), weights_of(model))
    best = model.predict_nbest([x], 30)[0]
    assert_allclose([share for _, share in best], sorted(shares, reverse=True))
    assert tuple(model.predict_single(x)) == list(options)[np.argmax(shares)]


@pytest.mark.parametrize("algorithm", ["lbfgs", "l2sgd", "ap"])
def test_only_input_dependent_transitions_can_learn_parity(algorithm):
    rng = np.random.default_rng(0)
    bits = ["".join(rng.choice(["0", "1"], 12)) for _ in range(60)]
    parity = [(np.cumsum(list(map(int, x))) % 2).tolist() for x in bits]
    model = CRF(algorithm, features=lambda a, b, x, i: {(a, b, x[i]): 1})
    assert model.fit(bits[:40], parity[:40]).predict(bits[40:]) == parity[40:]


def test_lasso_meets_the_optimality_conditions():
    model = CRF(c1=0.5, c2=0, all_possible_states=True, **EXACT).fit(X, Y)
    gradient, weights = enumerated_loss(model, X, Y)[1], weights_of(model)
    assert_stationary(model, gradient, 0, 0.5)
    at_zero = [abs(g) for name, g in gradient.items() if name[0] == "state" and name not in weights]
    assert len(at_zero) > len(weights)
    assert max(at_zero) <= 0.5 + 1e-4
    assert not CRF(c1=1e4).fit(X, Y).attributes_


@pytest.mark.parametrize("data", [chain_data, word_data, array_data])
@pytest.mark.parametrize("rule", ["l2sgd", *optim.rules.RULES, optim.SGD(average=True)], ids=str)
def test_stochastic_rules_come_near_the_optimum(rule, data):
    X, y = data(n_sequences=300)
    best = CRF().fit(X, y).objective_
    model = CRF(rule, max_iterations=60).fit(X, y)
    assert best * (1 - 1e-4) <= model.objective_ <= best * 1.03


def test_stochastic_lasso_is_sparse_and_near_the_optimum():
    X, y = chain_data(n_sequences=300)
    exact, model = (CRF(name, c1=1, c2=0.1).fit(X, y) for name in ("lbfgs", "l2sgd"))
    assert model.objective_ <= 1.02 * exact.objective_
    assert len(model.state_features_) < 0.5 * len(CRF().fit(X, y).state_features_)


def test_a_full_batch_step_is_the_textbook_one():
    def after(epochs):
        rule = optim.SGD(learning_rate=0.1, batch_size=None, epochs=epochs)
        return CRF(rule, c2=0.5).fit(X, Y)

    first, second = after(1), weights_of(after(2))
    gradient = enumerated_loss(first, X, Y)[1]
    for name, w in weights_of(first).items():
        assert_allclose(second[name], w - 0.1 * (gradient[name] + w) / len(X))


def test_a_rate_that_is_too_high_is_reported():
    with pytest.raises(fastglm.DivergenceError, match="smaller rate"):
        CRF(optim.SGD(learning_rate=1e4, epochs=2), c2=0).fit(X, Y)


def test_perceptron_equals_the_twin():
    # One sequence has one order. Warm weights leave no ties for Viterbi to break.
    x, y = [{"a": 1.0, "b": v} for v in (0.3, 0.9, 0.5, 0.7, 0.2)], list("ABCAB")
    everything = {"all_possible_states": True, "all_possible_transitions": True}
    model = CRF(**everything, warm_start=True, c2=50).fit([x], [list("BCACA")])
    start, options = weights_of(model), options_of(model, x)
    options = {
        p: {k: v for k, v in own.items() if k[0] != "intercept"} for p, own in options.items()
    }
    model.set_params(algorithm="ap", c2=None, max_iterations=3).fit([x], [y])
    example = list(options.values()), list(options).index(tuple(y))
    expected = reference.averaged_perceptron([example], 3, start)
    assert model.n_iter_ > 1
    assert_same_weights(weights_of(model), expected, 1e-12)


@pytest.mark.parametrize("algorithm", ["ap", "l2sgd"])
def test_stochastic_training_with_partial_labels_and_seeds(algorithm):
    X, y = chain_data(n_sequences=400)
    partial = [[None if t % 2 else label for t, label in enumerate(labels)] for labels in y]
    fits = [CRF(algorithm, max_iterations=8, random_state=s).fit(X, partial) for s in (1, 1, 2)]
    assert fits[0].state_features_ == fits[1].state_features_ != fits[2].state_features_
    test = chain_data(1, n_sequences=200)
    assert fits[0].score(*test) > CRF().fit(X, partial).score(*test) - 0.05


@pytest.mark.parametrize("data", [chain_data, word_data, array_data])
@settings(max_examples=5)
@given(seed=seeds)
def test_weights_are_copies_and_order_does_not_matter(data, seed):
    X, y = data(seed)
    rng = np.random.default_rng(seed)
    weights = rng.integers(3, size=len(X))
    y[int(weights.argmin())][0] = "only here"
    copies = rng.permutation(np.repeat(np.arange(len(X)), weights))
    weighted = CRF(**EXACT).fit(X, y, sample_weight=weights)
    repeated = CRF(**EXACT).fit([X[i] for i in copies], [y[i] for i in copies])
    assert weighted.classes_ == repeated.classes_
    assert_allclose(flat(weighted.predict_proba(X)), flat(repeated.predict_proba(X)), atol=1e-5)


ROWS, ROW_LABELS = array_data(n_sequences=60, n_columns=5)
ROWS = [np.round(rows) for rows in ROWS]
LENGTHS, STACKED = list(map(len, ROWS)), flat(ROWS)


@pytest.mark.parametrize(
    "convert",
    [
        np.asfortranarray,
        lambda a: a.astype("f4"),
        lambda a: a.astype(">f8"),
        lambda a: a.astype("i1"),
        lambda a: a.tolist(),
        sp.csr_array,
        sp.coo_matrix,
        lambda a: sp.csc_array(a.astype("i8")),
        pd.DataFrame,
        pl.DataFrame,
    ],
)
def test_arrays_in_any_form_give_one_model(convert):
    plain = CRF(**EXACT).fit(ROWS, ROW_LABELS)
    expected = flat(plain.predict_proba(ROWS))
    stacked = CRF(**EXACT).fit(convert(STACKED), flat(ROW_LABELS), lengths=LENGTHS)
    listed = CRF(**EXACT).fit([convert(rows) for rows in ROWS] + [[]], [*ROW_LABELS, []])
    for model in (plain, stacked, listed):
        assert_allclose(model.predict_proba(convert(STACKED), lengths=LENGTHS), expected, atol=1e-5)
        assert_allclose(flat(model.predict_proba(ROWS)), expected, atol=1e-5)
    assert_array_equal(stacked.predict(STACKED, lengths=LENGTHS), flat(plain.predict(ROWS)))


def test_sparse_input_is_left_unchanged():
    rows = sp.csr_array(STACKED)
    before = rows.copy()
    CRF(all_possible_states=False).fit(rows, ROW_LABELS, lengths=LENGTHS).predict(
        rows, lengths=LENGTHS
    )
    assert_array_equal([rows.indices, rows.data], [before.indices, before.data])


def test_frames_match_columns_by_name():
    frame = pd.DataFrame(STACKED, columns=list("abcde"))
    model = CRF().fit(frame, ROW_LABELS, lengths=LENGTHS)
    shuffled = frame[list("edcba")].assign(extra="text")
    assert_array_equal(*(model.predict_proba(f, lengths=LENGTHS) for f in (frame, shuffled)))
    assert model.attributes_ == list("abcde")


@pytest.mark.parametrize("algorithm", ["lbfgs", "l2sgd"])
def test_units_of_columns_do_not_matter_without_a_penalty(algorithm):
    X, y = array_data(n_sequences=300, n_columns=2)
    moved = [rows * [1e-5, 1e4] + [1, 1e9] for rows in X]
    fits = [CRF(algorithm, c2=0, epsilon=0, max_iterations=200).fit(Z, y) for Z in (X, moved)]
    assert_allclose(flat(fits[0].predict_proba(X)), flat(fits[1].predict_proba(moved)), atol=5e-3)


def test_sequences_of_one_token_are_softmax_regression():
    labels = flat(ROW_LABELS)
    model = CRF(c2=2, **EXACT).fit(STACKED[:, None], labels[:, None])
    softmax = fastglm.SoftmaxRegression(alpha=4 / len(labels)).fit(STACKED, labels)
    assert_allclose(
        flat(model.predict_proba(STACKED[:, None])), softmax.predict_proba(STACKED), atol=1e-4
    )


@pytest.mark.parametrize("data", [chain_data, word_data, array_data])
@pytest.mark.parametrize("c1", [0, 0.2])
def test_warm_start_matches_weights_by_name(data, c1):
    X, y = data(n_sequences=100)
    model = CRF(c1=c1, warm_start=True, **EXACT).fit(X, y)
    best = model.objective_
    model.set_params(max_iterations=1).fit(X[::-1], y[::-1])
    assert_allclose(model.objective_, best, rtol=1e-9)
    more = [[label.replace("L01", "A") for label in labels] for labels in y]
    model.set_params(max_iterations=None).fit(X, more)
    assert_allclose(model.objective_, best, rtol=1e-7)


@pytest.mark.parametrize("algorithm", ["lbfgs", optim.AdaGrad(learning_rate=0.5), "ap"], ids=str)
def test_dev_data_are_watched_and_can_stop_training(algorithm, capsys):
    dev = chain_data(1, n_sequences=50)
    options = {
        "algorithm": algorithm,
        "max_iterations": 200,
        "c2": None if algorithm == "ap" else 1e-3,
    }
    watched = CRF(**options, verbose=True).fit(X, Y, *dev)
    assert watched.state_features_ == CRF(**options).fit(X, Y).state_features_
    assert capsys.readouterr().out.count("held-out loss") == len(watched.dev_history_) > 0
    stopped = CRF(**options, early_stopping=True, patience=2).fit(X, Y, X_dev=dev[0], y_dev=dev[1])
    assert stopped.n_iter_ == stopped.dev_history_.argmin() + 3 < watched.n_iter_
    errors = (1 - stopped.score(*dev)) * len(flat(dev[1]))
    loss = errors if algorithm == "ap" else -stopped.log_probability(*dev).sum()
    assert_allclose(loss, stopped.dev_history_.min())


def test_early_stopping_learns_nothing_from_the_sequences_that_it_holds_out():
    X = [[[f"own{i}", "bias"]] for i in range(20)]
    y = [["AB"[i % 2]] for i in range(20)]
    model = CRF(early_stopping=True, validation_fraction=0.25).fit(X, y)
    assert sum(name.startswith("own") for name in model.attributes_) == 15


def test_searches_and_cross_validation():
    search = RandomizedSearchCV(
        CRF(algorithm="lbfgs", max_iterations=50, all_possible_transitions=True),
        {"c1": expon(scale=0.5), "c2": expon(scale=0.05)},
        cv=3,
        n_iter=3,
        scoring=make_scorer(metrics.flat_f1_score, average="weighted", labels=["L00", "L01"]),
        random_state=0,
    ).fit(X, Y)
    assert 0.5 < search.best_score_ <= 1
    assert search.best_estimator_.c1 == search.best_params_["c1"]
    assert_allclose(
        *(cross_val_score(CRF(), X, Y, scoring=s) for s in (None, scorers.flat_accuracy))
    )
    assert repr(clone(CRF("ap", c2=0))) == "CRF(algorithm='ap', c2=0)"


@pytest.mark.parametrize("data", [chain_data, word_data, array_data])
def test_pickles_empty_sequences_and_threads(data):
    X, y = data(n_sequences=3000)
    X, y = [[], *X, []], [[], *y, []]
    with fastglm.config(threads=1):
        model = CRF(max_iterations=20).fit(X, y)
        expected = model.predict(X)
    assert expected[0] == expected[-1] == model.predict([]) == model.predict_single([]) == []
    assert expected[:50] == [model.predict_single(x) for x in X[:50]]
    assert model.predict_nbest([[]]) == [[([], 1.0)]]
    with fastglm.config(threads=3):
        assert pickle.loads(pickle.dumps(model)).predict(X) == expected
        assert [paths[0][0] for paths in model.predict_nbest(X, 1)] == expected
        fits = [CRF(max_iterations=20).fit(X, y).objective_ for _ in range(2)]
    assert fits[0] == fits[1] == pytest.approx(model.objective_, rel=1e-6)


def test_top_features_and_transitions():
    model = CRF().fit(X, Y)
    states, steps = model.state_features_, model.transition_features_
    assert model.top_features(1)[0] == (*max(states, key=states.get), max(states.values()))
    assert model.top_transitions(1, negative=True)[0][:2] == min(steps, key=steps.get)
    assert {row[1] for row in model.top_features(5, label="L01")} == {"L01"}


def test_a_negative_feature_is_learnt():
    X = [[{"bias": 1, "x": -1}], [{"bias": 1, "x": -5}]] * 20
    assert CRF().fit(X, [["A"], ["B"]] * 20).predict(X[:2]) == [["A"], ["B"]]


def test_a_huge_value_gives_certainty():
    model = CRF().fit([[{"a": 1}, {"b": 1}]] * 20, [["A", "B"]] * 20)
    assert model.predict_marginals_single([{"a": 2000}, {"new": 1}])[0] == {"A": 1, "B": 0}


def test_bio_never_starts_with_i():
    words, tags = [["New", "York", "is"]] * 9, [["B-LOC", "I-LOC", "O"]] * 9
    assert CRF().fit(words, tags).predict_single(["York"]) == ["I-LOC"]
    model = CRF(constraints="bio").fit(words, tags)
    assert model.predict_marginals_single(["York"])[0]["I-LOC"] == 0
    for labels, _ in model.predict_nbest([["York", "is", "York"]], 99)[0]:
        assert fastglm.repair_bio([labels]) == [labels]


def test_bioes_closes_every_span():
    model = CRF(constraints="bioes").fit([list("abcde")], [["B-X", "I-X", "E-X", "O", "S-X"]])
    paths = {" ".join(labels) for labels, _ in model.predict_nbest([list("ab")], 99)[0]}
    assert paths == {"B-X E-X", "O O", "O S-X", "S-X O", "S-X S-X"}


def test_other_scripts_and_unicode_forms():
    words = [["Мама"], ["мыла"], ["Émile"], ["東京"], ["へ"], ["バス"]]
    model = CRF().fit(words, [[tag] for tag in "NVNHPK"])
    found = model.predict([["Ωμέγα"], ["шьёт"], ["大阪"], ["に"], ["タクシー"]])
    assert found == [[tag] for tag in "NVHPK"]
    decomposed = [unicodedata.normalize("NFD", word) for word in words[2]]
    assert_array_equal(*model.predict_proba([words[2], decomposed]))


def test_extra_columns_and_containers():
    rows, tags = [[("x", "a")], [("x", "b")]] * 5, [[1], [2]] * 5
    model = CRF(features=["default", "column1"]).fit(pd.Series(rows), [np.array(t) for t in tags])
    assert model.predict(iter([[["x", "a"]], np.array([["x", "b"]])])) == [[1], [2]]
    words, tags = word_data()
    found = CRF().fit(pl.Series(words), pl.Series(tags)).state_features_
    assert found == CRF().fit(words, tags).state_features_


def test_one_label():
    assert CRF().fit([["a", "b"]], [["A", "A"]]).predict_marginals([["c"]]) == [[{"A": 1.0}]]


def test_a_million_tokens():
    codes = np.random.default_rng(0).integers(3, size=10**6)
    words, tags = np.array(["a", "b", "c"], object)[codes].tolist(), codes.tolist()
    model = CRF(features=["word"], max_iterations=5).fit([words], [tags])
    assert model.predict_single(words) == tags
    assert_allclose(model.predict_proba([words])[0].sum(axis=1), 1)


def test_five_hundred_labels():
    tags = np.random.default_rng(0).permutation(1000).reshape(100, 10) % 500
    words = tags.astype(str)
    assert (
        CRF(features=["word"], max_iterations=15).fit(words, tags).predict(words) == tags.tolist()
    )


def test_one_sequence_is_tagged_as_it_is_among_others():
    X, y = chain_data()
    model = CRF().fit(X, y)
    assert [model.predict_single(x) for x in [*X, []]] == model.predict([*X, []])
    with pytest.raises(ValueError, match="sequence 0, position 1"):
        model.predict_single([X[0][0], {"size": float("nan")}])
