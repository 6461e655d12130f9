"""The structured models, whose kinds of input are their own."""

import itertools
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from benchmarks.sweep.models import ALPHA, Contender, Model, error_rate, handmade, ours, plus_one
from benchmarks.sweep.problems import Problem

# Tokens, labels and distinct words.
CORPORA = {
    "small": (100, 4, 40),
    "medium": (10_000, 9, 2000),
    "large": (1_000_000, 9, 30_000),
    "wide": (2000, 70, 2000),
}
SENTENCE = 20
TEMPLATES = ["bias", "word", "suffix2", "word[-1]"]
PENALTY = {"c2": 0.1, "all_possible_transitions": True}
LABELS = list(range(4))


@lru_cache(maxsize=2)
def sentences(n_tokens, n_labels, n_words):
    """Labels take a random walk, and words follow Zipf's law from a place of the label's."""
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=n_tokens).cumsum() % n_labels
    words = (n_words ** rng.random(n_tokens)).astype(int) + 3 * labels
    return tuple(
        np.char.add(letter, numbers.astype(str)).reshape(-1, SENTENCE).tolist()
        for letter, numbers in (("w", words), ("T", labels))
    )


def as_dicts(X):
    return [
        [
            {"bias": 1.0, "word": word, "suffix2": word[-2:], "word[-1]": before}
            for before, word in itertools.pairwise(["<s>", *words])
        ]
        for words in X
    ]


def as_lists(X):
    return [
        [
            ["bias", "word:" + word, "suffix2:" + word[-2:], "word[-1]:" + before]
            for before, word in itertools.pairwise(["<s>", *words])
        ]
        for words in X
    ]


def holds_words(X):
    return isinstance(X[0][0], str)


@dataclass
class Tagger(Model):
    kinds = ("lists", "dicts", "words")

    def _problem(self, kind, size, n_tokens):
        X, y = (part[: n_tokens // SENTENCE] for part in sentences(*CORPORA[size]))
        return Problem({"lists": as_lists, "dicts": as_dicts, "words": list}[kind](X), y)

    def problems(self, kind, step, size):
        timed = self._problem(kind, size, self.rows(step, size, CORPORA[size][0]))
        return timed if step == "fit" else self._problem(kind, size, 2000), timed


@dataclass
class Chooser(Tagger):
    kinds = ("objects",)

    def _problem(self, kind, size, n_tokens):
        words, labels = (np.ravel(part)[:n_tokens] for part in sentences(*CORPORA[size]))
        return Problem(words.tolist(), np.char.lstrip(labels, "T").astype(int) % len(LABELS))


def word_features(word, label):
    return {f"{label}": 1.0, f"{label} {word}": 1.0, f"{label} -{word[-1]}": 1.0}


def crf_objective(model, loss, n):
    if hasattr(model, "training_log_"):
        return model.training_log_.last_iteration["loss"]
    return model.objective_


CHOICES = {"features": word_features, "candidates": LABELS, "alpha": ALPHA}
MODELS = {
    "CRF": Tagger(
        ours("CRF", lambda X: PENALTY | ({"features": TEMPLATES} if holds_words(X) else {})),
        {
            "CRFsuite": Contender(
                "sklearn_crfsuite.CRF", PENALTY, lambda X: as_lists(X) if holds_words(X) else X
            )
        },
        "tags",
        "predict",
        plus_one(lambda y, tags: error_rate(np.ravel(y), np.concatenate(list(tags)))),
        crf_objective,
        near_enough=1e-3,
        most_rows={"fit": 60_000, "predict": 300_000},
    ),
    "LogLinear": Chooser(
        ours("LogLinear", **CHOICES),
        {"SciPy": handmade("Choices", CHOICES)},
        "labels",
        "predict",
        plus_one(error_rate),
        lambda model, loss, n: model.objective_,
        most_rows={"fit": 100_000, "predict": 100_000},
    ),
}
