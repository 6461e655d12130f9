"""English EWT with a common set of features, as a Python function and as templates."""

import re
from functools import cache

from benchmarks.datasets import need
from fastglm import read_conll

TEMPLATES = [
    "bias",
    "word",
    "lower",
    "prefix1",
    "prefix2",
    "suffix1",
    "suffix2",
    "suffix3",
    "shape",
    "lower[-1]",
    "lower[1]",
]
REPEATS = re.compile(r"(.)\1+")
ASCII_SHAPES = str.maketrans(
    {
        chr(c): "X" if chr(c).isupper() else "x" if chr(c).islower() else "d"
        for c in range(128)
        if chr(c).isalnum()
    }
)


@cache
def ewt(part, label="upos"):
    return read_conll(need(f"en_ewt-ud-{part}.conllu.gz"), label=label)


def features_of(words):
    lower = ["<s>", *(word.lower() for word in words), "</s>"]
    return [
        [
            "bias",
            "word:" + word,
            "lower:" + here,
            "prefix1:" + here[:1],
            "prefix2:" + here[:2],
            "suffix1:" + here[-1:],
            "suffix2:" + here[-2:],
            "suffix3:" + here[-3:],
            "shape:" + REPEATS.sub(first_letter, word.translate(ASCII_SHAPES)),
            "lower[-1]:" + before,
            "lower[1]:" + after,
        ]
        for word, before, here, after in zip(words, lower, lower[1:], lower[2:], strict=False)
    ]


def first_letter(match):
    return match[1]


@cache
def ewt_features(part):
    return [features_of(words) for words in ewt(part)[0]]
