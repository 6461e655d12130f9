"""Bad input to the CRF is named, and leaves a fitted model as it was."""

import numpy as np
import pytest
import scipy.sparse as sp

from fastglm import CRF, InputError, MemoryLimitError, NotFittedError, ParameterError, repair_bio

WORDS, TAGS = [["a"], ["b", "c"]], [["A"], ["B", "A"]]
DICTS = [[{"w": word} for word in words] for words in WORDS]
ROWS = np.array([[1.0, 0], [0, 1], [1, 1]])
HERE = "sequence 1, position 1"
CYCLE = {}
CYCLE["again"] = CYCLE


def ending_in(sequences, last):
    return [sequences[0], [sequences[1][0], last]]


@pytest.mark.parametrize(
    ("X", "y", "extra", "message"),
    [
        ([], [], {}, "nothing to learn"),
        ([[], []], [[], []], {}, "nothing to learn"),
        (None, TAGS, {}, "X must be a list of sequences"),
        (WORDS, None, {}, "y must be a list of sequences"),
        ("a b", TAGS, {}, "X must be a list of sequences"),
        (["a", "b"], ["A", "B"], {}, "Sequence 0 of X is 'a'.*wrap"),
        (DICTS[1], TAGS[1], {}, "Sequence 0 of X is {'w'.*wrap"),
        (WORDS, ["A", "BA"], {}, "Sequence 0 of y is 'A'"),
        (WORDS, TAGS[:1], {}, "2 sequences, but y has 1"),
        (WORDS, [["A"], ["B"]], {}, "Sequence 1 has 2 tokens in X, but 1 labels.*position 1"),
        (WORDS, [[None], [None, None]], {}, "known label"),
        (WORDS, ending_in(TAGS, np.nan), {}, f"nan in {HERE}. Use None"),
        (WORDS, ending_in(TAGS, 1), {}, f"1 in {HERE}.*all text or all numbers"),
        (WORDS, ending_in(TAGS, ["A"]), {}, HERE),
        (WORDS, ending_in(TAGS, np.ones(2)), {}, HERE),
        (ending_in(WORDS, 7), TAGS, {}, f"{HERE} is 7, where a string"),
        (ending_in(WORDS, None), TAGS, {"sample_weight": [0, 1]}, f"{HERE} is None"),
        (ending_in(WORDS, {"w": 1}), TAGS, {}, f"{HERE} is {{'w'"),
        (ending_in(WORDS, "\ud800"), TAGS, {}, f"{HERE} is not valid text"),
        (ending_in(DICTS, "c"), TAGS, {}, f"{HERE} is 'c', where a dict"),
        (ending_in(DICTS, {"x": np.nan}), TAGS, {}, f"{HERE} has nan for the feature 'x'"),
        (ending_in(DICTS, {"x": np.float32("inf")}), TAGS, {}, f"{HERE} has inf"),
        (ending_in(DICTS, {"x": 10**400}), TAGS, {}, f"{HERE} has too large"),
        (ending_in(DICTS, {"x": None}), TAGS, {}, f"{HERE} has None for the feature 'x'"),
        (ending_in(DICTS, {"x": 1j}), TAGS, {}, f"{HERE} has 1j"),
        (ending_in(DICTS, {"x": [0.5]}), TAGS, {}, f"{HERE} has 0.5 in a list"),
        (ending_in(DICTS, {1: 1}), TAGS, {}, f"{HERE} has the feature name 1"),
        (ending_in(DICTS, CYCLE), TAGS, {}, f"{HERE} has dicts nested"),
        (ending_in(DICTS, {"x": 1e200}), TAGS, {}, "too large"),
        (WORDS, TAGS, {"sample_weight": [1, 1, 1]}, "2 sequences, but sample_weight has 3"),
        (WORDS, TAGS, {"sample_weight": [1, -1]}, "negative"),
        (WORDS, TAGS, {"X_dev": WORDS}, "both X_dev and y_dev"),
        (WORDS, TAGS, {"X_dev": DICTS, "y_dev": TAGS}, "fitted on a string.*X_dev has a dict"),
        (ROWS, TAGS, {}, "Pass lengths="),
        (ROWS, TAGS, {"lengths": [1, 1]}, "add up to 2, but X has 3"),
        (ROWS, TAGS, {"lengths": [-1, 4]}, "Sequence 0 has length -1"),
        (ROWS, list("AB"), {"lengths": [1, 2]}, "3 rows, but y has 2"),
        (ROWS[:, :0], TAGS, {"lengths": [1, 2]}, "no columns"),
        (ROWS * [[1], [1], [np.nan]], TAGS, {"lengths": [1, 2]}, f"nan in {HERE}, column 0"),
        (
            sp.csr_array(ROWS + np.diag([0, np.inf], -1)[:, :2]),
            TAGS,
            {"lengths": [1, 2]},
            f"inf in {HERE}, column 1",
        ),
        ([ROWS[:1], ROWS[1:, :1]], TAGS, {}, "Sequence 1 of X has 1 columns"),
        ([ROWS[:1], ["a", "b"]], TAGS, {}, "Sequence 1 of X"),
    ],
)
def test_bad_training_data(X, y, extra, message):
    model = CRF().fit(WORDS, TAGS)
    with pytest.raises(InputError, match=message):
        model.fit(X, y, **extra)
    assert model.predict(WORDS) == TAGS


KINDS = {"words": WORDS, "dicts": DICTS, "rows": [ROWS[:1], ROWS[1:]]}


@pytest.mark.parametrize(("fitted", "given"), [(a, b) for a in KINDS for b in KINDS if a != b])
def test_the_kind_is_fixed_at_fit(fitted, given):
    with pytest.raises(InputError, match=r"was fitted on .* sequence 0, position 0"):
        CRF().fit(KINDS[fitted], TAGS).predict(KINDS[given])


def test_bad_data_at_prediction():
    with pytest.raises(NotFittedError):
        CRF().predict(WORDS)
    model = CRF().fit(WORDS, TAGS)
    for call, message in (
        (lambda: model.predict(["b", "c"]), "predict_single"),
        (lambda: model.score(WORDS, [[0], [1, 0]]), "none of the classes"),
        (lambda: model.predict_single("b c"), "split text"),
        (lambda: model.predict([[["w:a"]]]), "was fitted on a string"),
        (lambda: model.predict([["a"]] * 5000 + [[3]]), "sequence 5000, position 0"),
        (lambda: model.predict(WORDS, forced=ending_in(TAGS, "Z")), f"'Z' in {HERE}"),
        (lambda: CRF().fit(KINDS["rows"], TAGS).predict([ROWS[:, :1]]), "1 columns"),
        (lambda: CRF(features=["column2"]).fit([[("a", "b")]], [["A"]]), "reads 3 columns"),
        (lambda: CRF(features=["word"]).fit(DICTS, TAGS), "read strings"),
    ):
        with pytest.raises(InputError, match=message):
            call()
    with pytest.raises(MemoryLimitError, match="fewer"):
        model.predict_nbest([["a"] * 99], 10**15)


@pytest.mark.parametrize("method", ["predict", "predict_proba", "predict_nbest"])
def test_scores_that_overflow(method):
    model = CRF(c2=1e-3).fit(DICTS, TAGS)
    with pytest.raises(InputError, match="sequence 1 overflow"):
        getattr(model, method)([DICTS[0], [{"w:a": 1.7e308, "w:c": 1.7e308}] * 2])


def test_constraints_name_the_place_and_offer_a_repair():
    tags = [["B-X"], ["O", "I-X"]]
    with pytest.raises(InputError, match=rf"{HERE}: \['O', 'I-X'\].*repair_bio\(y\)"):
        CRF(constraints="bio").fit(WORDS, tags)
    assert CRF(constraints="bio").fit(WORDS, repair_bio(tags)).predict(WORDS)[1] == ["O", "B-X"]
    model = CRF(constraints="bio").fit(WORDS, [["O"], ["B-X", "I-X"]])
    with pytest.raises(InputError, match=f"forced breaks the constraints in {HERE}"):
        model.predict(WORDS, forced=tags)
    with pytest.raises(InputError, match="sequence 1, position 2"):
        CRF(constraints=[("A", "B"), ("A", "A")]).fit(
            [["a"], list("abc")], [["B"], ["B", "A", None]]
        )
    model = CRF(constraints=lambda a, b: None in (a, b)).fit([["a"]], [["A"]])
    with pytest.raises(InputError, match=f"allow no label in {HERE}"):
        model.predict(WORDS)


def test_repair_keeps_what_an_unknown_label_could_open():
    given = [["I-A", "I-A", "I-B", None, "I-A", "O", "I"]]
    assert repair_bio(given) == [["B-A", "I-A", "B-B", None, "I-A", "O", "B"]]


@pytest.mark.parametrize(
    ("output", "message"), [(np.nan, f"is nan at {HERE}"), ("text", f"is 'text' at {HERE}")]
)
def test_bad_outputs_of_functions(output, message):
    with pytest.raises(InputError, match=message):
        CRF(features=lambda a, b, x, i: output if i else 0).fit(WORDS, TAGS)


def test_an_error_in_a_function_says_where():
    with pytest.raises(ZeroDivisionError) as caught:
        CRF(features=lambda a, b, x, i: 1 / (i - 1)).fit(WORDS, TAGS)
    assert HERE in caught.value.__notes__[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"algorithm": "pa"}, "Use 'ap'"),
        ({"algorithm": "arow", "variance": 1}, "Use 'l2sgd'"),
        ({"algorithm": "newton"}, "algorithm must be"),
        ({"algorithm": "ap", "c2": 1}, "no penalty"),
        ({"model_filename": "a.crfsuite"}, "cannot be read"),
        ({"c1": -1}, "c1 must be"),
        ({"max_iterations": 0.5}, "max_iterations"),
        ({"features": ["sufix3"]}, "'sufix3' in features= is no template"),
        ({"features": [3]}, "features must be"),
        ({"constraints": "iob9"}, "constraints must be"),
        ({"random_state": "x", "early_stopping": True}, "random_state"),
    ],
)
def test_bad_parameters(options, message):
    with pytest.raises(ParameterError, match=message):
        CRF(**options).fit(WORDS, TAGS)
