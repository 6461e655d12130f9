"""Twins of the lattice, the feature readers, and the CRF's and log-linear model's sums."""

import itertools
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

Features = Mapping[Hashable, float]
Table = Sequence[Sequence[float]]


def log_sum_exp(values: Iterable[float]) -> float:
    terms = list(values)
    top = max(terms)
    return top if math.isinf(top) else top + math.log(sum(math.exp(v - top) for v in terms))


def path_scores(
    scores: Table, tables: Sequence[Table], n_labels: int
) -> dict[tuple[int, ...], float]:
    """Every path's score, by enumeration. tables[t] is for the step from t to t + 1."""
    return {
        path: sum(scores[t][y] for t, y in enumerate(path))
        + sum(tables[t][a][b] for t, (a, b) in enumerate(itertools.pairwise(path)))
        for path in itertools.product(range(n_labels), repeat=len(scores))
    }


def forward_backward(scores: Table, tables: Sequence[Table]) -> tuple[float, list[list[float]]]:
    """log Z and the marginals, by the textbook recursions in logs."""
    labels = range(len(scores[0]))
    ahead, behind = [list(scores[0])], [[0.0 for _ in labels]]
    for line, table in zip(scores[1:], tables, strict=True):
        last = ahead[-1]
        ahead.append([line[j] + log_sum_exp(last[i] + table[i][j] for i in labels) for j in labels])
    for line, table in zip(scores[:0:-1], tables[::-1], strict=True):
        last = behind[-1]
        behind.append(
            [log_sum_exp(table[i][j] + line[j] + last[j] for j in labels) for i in labels]
        )
    log_z = log_sum_exp(ahead[-1])
    pairs = zip(ahead, reversed(behind), strict=True)
    return log_z, [[math.exp(a[j] + b[j] - log_z) for j in labels] for a, b in pairs]


def viterbi(scores: Table, tables: Sequence[Table]) -> tuple[float, list[int]]:
    labels = range(len(scores[0]))
    best = [(scores[0][j], [j]) for j in labels]
    for line, table in zip(scores[1:], tables, strict=True):
        best = [max((s + table[p[-1]][j] + line[j], [*p, j]) for s, p in best) for j in labels]
    return max(best)


def attributes_of(token: Any, prefix: str = "") -> list[tuple[str, float]]:
    """A token in CRFsuite's format, as (name, value) pairs."""
    if not isinstance(token, Mapping):
        return [(prefix + name, 1.0) for name in token]
    found = []
    for key, value in token.items():
        if isinstance(value, str):
            found.append((f"{prefix}{key}:{value}", 1.0))
        elif isinstance(value, Iterable):
            found += attributes_of(value, f"{prefix}{key}:")
        else:
            found.append((prefix + key, float(value)))
    return found


def shape_of(word: str) -> str:
    def symbol(character: str) -> str:
        category, name = unicodedata.category(character), unicodedata.name(character, "")
        for start, letter in (("CJK", "H"), ("HIRAGANA", "h"), ("KATAKANA", "k"), ("", "a")):
            if category in ("Lo", "Lm") and name.startswith(start):
                return letter
        letters = {"Lu": "X", "Lt": "X", "Ll": "x", "Nd": "d", "Mn": "", "Mc": "", "Me": ""}
        return letters.get(category, character)

    return "".join(letter for letter, _ in itertools.groupby("".join(map(symbol, word))))


def apply_template(template: str, rows: Sequence[Sequence[str]], position: int) -> str:
    def value(part: str) -> str:
        view, size, offset = re.findall(r"([a-z]+)(\d*)\[?([-+]?\d*)", part)[0]
        at = position + int(offset or 0)
        if not 0 <= at < len(rows):
            return "<s>" if at < 0 else "</s>"
        word = unicodedata.normalize("NFC", rows[at][int(size) if view == "column" else 0])
        if view in ("prefix", "suffix"):
            return word.lower()[: int(size)] if view == "prefix" else word.lower()[-int(size) :]
        return word.lower() if view == "lower" else shape_of(word) if view == "shape" else word

    if template == "bias":
        return template
    return f"{template}:" + "|".join(map(value, template.split("|")))


def probabilities(options: Sequence[Features], weights: Features) -> list[float]:
    scores = [sum(v * weights.get(name, 0) for name, v in own.items()) for own in options]
    log_z = log_sum_exp(scores)
    return [math.exp(score - log_z) for score in scores]


def choice_loss(
    options: Sequence[Features], agrees: Sequence[bool], weights: Features
) -> tuple[float, dict[Hashable, float]]:
    """-log P(an option that agrees), and its gradient."""
    shares = probabilities(options, weights)
    agreeing = sum(share for share, ok in zip(shares, agrees, strict=True) if ok)
    gradient: dict[Hashable, float] = {}
    for own, share, ok in zip(options, shares, agrees, strict=True):
        for name, value in own.items():
            gradient[name] = gradient.get(name, 0) + value * share * (1 - ok / agreeing)
    return -math.log(agreeing), gradient


def choice_hessian(
    options: Sequence[Features], weights: Features, a: Hashable, b: Hashable
) -> float:
    """The covariance of two features."""
    pairs = list(zip(options, probabilities(options, weights), strict=True))
    mean_a, mean_b = (sum(p * own.get(name, 0) for own, p in pairs) for name in (a, b))
    return sum(p * (own.get(a, 0) - mean_a) * (own.get(b, 0) - mean_b) for own, p in pairs)


def chain_options(
    length: int, labels: Sequence[Any], local: Callable[[Any, Any, int], Features]
) -> dict[tuple[Any, ...], Features]:
    """A CRF is a log-linear model over whole paths, with F = sum over i of f(y[i - 1], y[i], i)."""
    options: dict[tuple[Any, ...], Features] = {}
    for path in itertools.product(labels, repeat=length):
        total: Counter[Hashable] = Counter()
        for i, (previous, label) in enumerate(itertools.pairwise((None, *path))):
            total.update(local(previous, label, i))
        options[path] = total
    return options


def averaged_perceptron(
    examples: Sequence[tuple[Sequence[Features], int]], epochs: int, start: Features
) -> dict[Hashable, float]:
    """Each example is its options and the place of the right one. A tie is a mistake."""
    weights = dict(start)
    totals: dict[Hashable, float] = {}
    for options, right in [*examples] * epochs:
        shares = probabilities(options, weights)
        guess = max(range(len(options)), key=lambda k: (shares[k], k != right, k))
        for sign, own in ((1, options[right]), (-1, options[guess])):
            for name, value in own.items():
                weights[name] = weights.get(name, 0) + sign * value
        for name, value in weights.items():
            totals[name] = totals.get(name, 0) + value / (len(examples) * epochs)
    return totals


def count_pairs(
    tokens: Sequence[Sequence[tuple[int, float]]], labels: Sequence[int], weights: Sequence[float]
) -> dict[tuple[int, int], float]:
    """The weighted sum of |value| for each (attribute, label) that occurs. -1 is no label."""
    sums: dict[tuple[int, int], float] = {}
    for token, label, weight in zip(tokens, labels, weights, strict=True):
        for attribute, value in token if label >= 0 else ():
            sums[attribute, label] = sums.get((attribute, label), 0.0) + weight * abs(value)
    return sums


def known_features(output: Features, number_of: Mapping[Hashable, int]) -> list[tuple[int, float]]:
    return [(number_of[name], v) for name, v in output.items() if v and name in number_of]
