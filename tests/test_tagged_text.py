"""Reading column files, and scoring label sequences."""

import gzip

import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_allclose
from seqeval import metrics as seqeval
from sklearn_crfsuite import metrics as crfsuite

from benchmarks.tagging import ewt
from fastglm import CRF, InputError, ParameterError, metrics, read_conll, scorers
from tests.support import seeds

CONLLU = """# text = Don't #1
1-2\tDon't\t_\t_\t_\t_\t_\t_\t_\t_
1\tDo\tdo\tAUX\tVBP\t_\t0\troot\t_\t_
2\tn't\tnot\tPART\tRB\t_\t1\tadvmod\t_\t_
2.1\tgo\tgo\tVERB\tVB\t_\t_\t_\t_\t_
3\t#\t#\tSYM\t_\t_\t1\tdep\t_\t_

# sent_id = 2
1\t10 000\t_\tNUM\tCD\t_\t0\troot\t_\t_
2\t_\t_\tPUNCT\tNFP\t_\t1\tdep\t_\t_
"""
COLUMNS = "-DOCSTART- -X- O\n\n# SYM O\nNew\u00a0York NNP B-LOC\n\n\n#tag  NN  O\n\u3000 SP O"


def saved(tmp_path, text, name="data.txt"):
    data = text if isinstance(text, bytes) else text.encode()
    (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    return tmp_path / name


@pytest.mark.parametrize("name", ["a.conllu", "a.conllu.gz"])
@pytest.mark.parametrize(("start", "newline"), [("", "\n"), ("\ufeff", "\r\n"), ("", " \r")])
def test_conllu(tmp_path, name, start, newline):
    path = saved(tmp_path, start + CONLLU.replace("\n", newline), name)
    words, tags = read_conll(path)
    assert words == [["Do", "n't", "#"], ["10 000", "_"]]
    assert tags == [["AUX", "PART", "SYM"], ["NUM", "PUNCT"]]
    rows, tags = read_conll(path, ["form", 3], "xpos")
    assert (rows[0][0], tags[0]) == (("Do", "AUX"), ["VBP", "RB", None])


@pytest.mark.parametrize("separator", [" ", "\t"])
@pytest.mark.parametrize("comment", ["", "# a = b\n", "# a comment of many words\n"])
def test_column_files(tmp_path, separator, comment):
    path = saved(
        tmp_path,
        comment + COLUMNS.replace("  ", " " * (1 + (separator == " "))).replace(" ", separator),
    )
    words, tags = read_conll(path)
    assert words == [["#", "New\u00a0York"], ["#tag", "\u3000"]]
    assert tags == [["O", "B-LOC"], ["O", "O"]]
    assert read_conll(path, label=1)[1] == [["SYM", "NNP"], ["NN", "SP"]]


def test_files_without_labels_or_tokens(tmp_path):
    assert read_conll(saved(tmp_path, "a\nb\n")) == ([["a", "b"]], [[None, None]])
    assert read_conll(saved(tmp_path, "\n")) == ([], [])
    assert read_conll(saved(tmp_path, "a\tA\t1\nb\t\t2"), label=1)[1] == [["A", None]]


def test_bad_files(tmp_path):
    with pytest.raises(InputError, match=r"Line 2 of .* has 1 column"):
        read_conll(saved(tmp_path, "a A\nb\n"))
    with pytest.raises(InputError, match="encoding="):
        read_conll(path := saved(tmp_path, "é A".encode("latin-1")))
    assert read_conll(path, encoding="latin-1")[0] == [["é"]]
    with pytest.raises(ParameterError, match="text encoding, not 'hex'"):
        read_conll(path, encoding="hex")
    with pytest.raises(ParameterError, match="columns 0 to 1; not 'upos'"):
        read_conll(saved(tmp_path, "a A"), label="upos")
    path = saved(tmp_path, CONLLU, "cut.gz")
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match="whole gzip"):
        read_conll(path)


def test_the_treebank_has_its_published_size():
    words, tags = ewt("test")
    assert (len(words), sum(map(len, words)), len(set().union(*tags))) == (2077, 25094, 17)


def noisy_labels(seed, roles):
    rng = np.random.default_rng(seed)
    labels = ["O", *(f"{role}-{kind}" for role in roles for kind in ("PER", "A-B"))]
    true = [rng.choice(labels, rng.integers(1, 9)).tolist() for _ in range(12)]
    return true, [[v if rng.random() < 0.8 else str(rng.choice(labels)) for v in t] for t in true]


@given(seeds)
def test_flat_metrics_equal_sklearn_crfsuite(seed):
    pair = noisy_labels(seed, "BI")
    for name in ("flat_accuracy_score", "sequence_accuracy_score"):
        assert getattr(metrics, name)(*pair) == pytest.approx(getattr(crfsuite, name)(*pair))
    for labels in (None, ["I-PER", "absent", "B-PER"]):
        for average in ("micro", "macro", "weighted", None):
            options = {"average": average, "labels": labels, "zero_division": seed % 2}
            for name in ("flat_precision_score", "flat_recall_score", "flat_f1_score"):
                assert_allclose(*(getattr(m, name)(*pair, **options) for m in (metrics, crfsuite)))
        options = {"labels": labels, "digits": 3, "zero_division": 0}
        ours, theirs = (m.flat_classification_report(*pair, **options) for m in (metrics, crfsuite))
        assert [len(line) for line in ours.split("\n")] == [len(v) for v in theirs.split("\n")]
        ours, theirs = (
            m.flat_classification_report(*pair, output_dict=True, **options)
            for m in (metrics, crfsuite)
        )
        assert ours == {name: pytest.approx(row) for name, row in theirs.items()}


def test_f_beta_and_unknown_labels():
    true, predicted = [[1, 1, 1, 0, None]], [[1, 0, 0, 0, 1]]
    assert metrics.flat_fbeta_score(true, predicted, 2) == pytest.approx(5 / 13)
    assert metrics.flat_accuracy_score(true, predicted) == 0.5
    with pytest.raises(InputError, match="Sequence 0 has 5 labels in y_true, but 1"):
        metrics.flat_accuracy_score(true, [[1]])
    with pytest.raises(ParameterError, match="average='micro'"):
        metrics.flat_f1_score([list("abc")], [list("abc")])


@pytest.mark.parametrize("roles", ["BI", "I", "BIES"])
@given(seed=seeds)
def test_span_metrics_equal_seqeval(roles, seed):
    pair = noisy_labels(seed, roles)
    for name in ("precision_score", "recall_score", "f1_score"):
        assert_allclose(getattr(metrics, f"span_{name}")(*pair), getattr(seqeval, name)(*pair))
    theirs = seqeval.classification_report(*pair, output_dict=True, zero_division=0)
    ours = metrics.span_classification_report(*pair, output_dict=True)
    assert ours == {name: pytest.approx(row) for name, row in theirs.items()}


def test_scorers():
    words, tags = [["a", "b"], ["c"]], [["B-X", "I-X"], ["B-X"]]
    model, other = CRF().fit(words, tags), [["B-X", "O"], ["B-X"]]
    assert (
        scorers.span_f1(model, words, other)
        == scorers.sequence_accuracy(model, words, other)
        == 0.5
    )
