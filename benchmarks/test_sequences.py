"""The CRF against CRFsuite, on English EWT with the same features."""

import subprocess
import sys

import pycrfsuite
import pytest

from benchmarks.tagging import TEMPLATES, ewt, ewt_features, features_of
from fastglm import CRF, metrics

TAGS = {"17 tags": "upos", "49 tags": "xpos"}
CONTENDERS = pytest.mark.parametrize("name", ["fastglm", "CRFsuite"])
# CRFsuite's default stopping rule leaves it up to this far above the optimum.
NEAR_ENOUGH = 1e-3


def train_ours(X, y, **options):
    return CRF(c2=0.1, all_possible_transitions=True, **options).fit(X, y)


def train_crfsuite(X, y, path, algorithm="lbfgs", **options):
    trainer = pycrfsuite.Trainer(algorithm, verbose=False)
    for features, labels in zip(X, y, strict=True):
        trainer.append(features, labels)
    trainer.set_params({"c2": 0.1, "feature.possible_transitions": True, **options})
    trainer.train(str(path))
    return trainer


def crfsuite_tagger(path):
    tagger = pycrfsuite.Tagger()
    tagger.open(str(path))
    return tagger


def error_rate(predicted, column):
    return 1 - metrics.flat_accuracy_score(ewt("test", column)[1], predicted)


@CONTENDERS
@pytest.mark.parametrize(
    ("tags", "c1", "goal"),
    [("17 tags", 0, 10), ("49 tags", 0, 10), ("17 tags", 0.1, 6), ("49 tags", 0.1, 6)],
)
def test_crf_training(race, name, tags, c1, goal, tmp_path):
    X, y = ewt_features("train"), ewt("train", TAGS[tags])[1]
    work = {
        "fastglm": lambda: train_ours(X, y, c1=c1).objective_,
        "CRFsuite": lambda: train_crfsuite(X, y, tmp_path / "m", c1=c1).logparser.last_iteration[
            "loss"
        ],
    }
    race(f"CRF training, {tags}, c1 = {c1}", goal, name, work[name], float, NEAR_ENOUGH)


@pytest.mark.parametrize("epochs", [None, 10, 15, 20])
def test_crf_stochastic(race, epochs, tmp_path):
    """The objective is the test error. CRFsuite counts even while it errs on more tokens."""
    X, y, X_test, path = (
        ewt_features("train"),
        ewt("train")[1],
        ewt_features("test"),
        tmp_path / "m",
    )

    def work():
        if epochs is None:
            return train_ours(X, y, algorithm="l2sgd").predict_single
        train_crfsuite(X, y, path, "l2sgd", max_iterations=epochs)
        return crfsuite_tagger(path).tag

    def judge(tag):
        return error_rate(list(map(tag, X_test)), "upos")

    name = f"CRFsuite, {epochs} epochs" if epochs else "fastglm"
    race("Stochastic CRF training", 4, name, work, judge, float("inf"))


@pytest.fixture(scope="module", params=TAGS)
def taggers(request, tmp_path_factory):
    """Thirty steps fill a model with weights, which is all that tagging time depends on."""
    words, y = ewt("train", TAGS[request.param])
    path, X = tmp_path_factory.mktemp("crfsuite") / "m", ewt_features("train")
    train_crfsuite(X, y, path, max_iterations=30)
    ours = (
        train_ours(X, y, max_iterations=30),
        train_ours(words, y, features=TEMPLATES, max_iterations=30),
    )
    return request.param, *ours, crfsuite_tagger(path).tag


@CONTENDERS
@pytest.mark.parametrize("source", ["feature lists", "raw tokens", "single sentences"])
def test_crf_tagging(race, name, source, taggers):
    tags, from_lists, from_words, tag = taggers
    words, X = ewt("test")[0], ewt_features("test")
    work = {
        ("fastglm", "feature lists"): lambda: from_lists.predict(X),
        ("fastglm", "raw tokens"): lambda: from_words.predict(words),
        ("CRFsuite", "feature lists"): lambda: [tag(features) for features in X],
        ("fastglm", "single sentences"): lambda: list(map(from_lists.predict_single, X)),
        ("CRFsuite", "single sentences"): lambda: list(map(tag, X)),
        ("CRFsuite", "raw tokens"): lambda: [tag(features_of(sentence)) for sentence in words],
    }[name, source]
    goal = {"feature lists": 4, "raw tokens": 12, "single sentences": 2}[source]
    race(
        f"Tagging {source}, {tags}",
        goal,
        name,
        work,
        lambda y: error_rate(y, TAGS[tags]),
        float("inf"),
    )


PEAK_SCRIPT = """
import re, sys
from pathlib import Path
from benchmarks.test_sequences import *
X, y = ewt_features("train"), ewt("train", sys.argv[2])[1]
def kilobytes(key):
    return int(re.findall(key + r":\\s+(\\d+)", Path("/proc/self/status").read_text())[0])
Path("/proc/self/clear_refs").write_text("5")
before = kilobytes("VmRSS")
if sys.argv[1] == "fastglm":
    train_ours(X, y, max_iterations=15)
else:
    train_crfsuite(X, y, sys.argv[3], max_iterations=15)
print((kilobytes("VmHWM") - before) / 1024)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("tags", TAGS)
def test_crf_memory(tags, tmp_path, capsys):
    """Growth of the peak resident size over the feature lists, once L-BFGS's memory is full."""
    ewt("train")
    ours, theirs = (
        float(
            subprocess.check_output(
                [sys.executable, "-c", PEAK_SCRIPT, name, TAGS[tags], tmp_path / "m"]
            )
        )
        for name in ("fastglm", "CRFsuite")
    )
    with capsys.disabled():
        print(f"\nCRF training, {tags}: {ours:.0f} MB, against CRFsuite's {theirs:.0f} MB")
    assert ours <= theirs
