"""The loops of structured."""

from array import array
from functools import partial

import numpy as np

from benchmarks.sweep.sequences import TEMPLATES, as_dicts, sentences
from benchmarks.tracking.loops import codes, loop, normal, positive
from fastglm import CRF, LogLinear, forward_backward, viterbi
from fastglm.reference import structured
from fastglm.structured._attributes import read_features
from fastglm.structured._choices import Choices, ChoiceSums
from fastglm.structured._corpus import count_pairs
from fastglm.structured._outputs import append_plain
from fastglm.structured._vocabulary import Vocabulary
from fastglm.structured.templates import compile_templates


def numbered(names):
    """Each name's place among them, in order of first appearance."""
    places = {}
    return [places.setdefault(name, len(places)) for name in names]


def lattice():
    scores, table = normal(400, 17), normal(17, 17, seed=1)
    return (scores, table), (scores.tolist(), [table.tolist()] * 399)


@loop("structured._lattice.Lattice")
def marginals():
    arrays, lists = lattice()
    return lambda: forward_backward(*arrays)[1], lambda: structured.forward_backward(*lists)[1]


@loop("structured._lattice.Lattice")
def best_path():
    arrays, lists = lattice()
    return lambda: viterbi(*arrays).labels, lambda: structured.viterbi(*lists)[1]


@loop("structured._attributes.read_features", "structured._vocabulary.Vocabulary")
def reading_features():
    X = as_dicts(sentences(2000, 9, 500)[0])
    tokens = [token for sequence in X for token in sequence]
    return (
        lambda: read_features(X, Vocabulary(), True)[1],
        lambda: numbered(name for token in tokens for name, _ in structured.attributes_of(token)),
    )


@loop("structured._attributes.Templates")
def templates():
    X, compiled = sentences(2000, 9, 500)[0], compile_templates(tuple(TEMPLATES))
    columns = [[[word] for word in words] for words in X]
    return (
        lambda: np.sort(np.bincount(compiled.read(X, Vocabulary(), True, False)[1])),
        lambda: np.sort(
            np.bincount(
                numbered(
                    structured.apply_template(template, rows, at)
                    for rows in columns
                    for at in range(len(rows))
                    for template in TEMPLATES
                )
            )
        ),
    )


@loop("structured._outputs.append_plain")
def function_outputs():
    outputs = [dict(enumerate(row)) for row in codes((500, 30), 3).tolist()]
    number_of = {name: 50 - name for name in range(25)}

    def compiled():
        numbers, values = array("i"), array("d")
        for output in outputs:
            append_plain(output, number_of, False, numbers, values)
        return np.column_stack([numbers, values])

    twin = partial(structured.known_features, number_of=number_of)
    return compiled, lambda: [pair for output in outputs for pair in twin(output)]


@loop("structured._corpus.count_pairs")
def counting_pairs():
    numbers, values = codes((4000, 5), 300).astype(np.int32), normal(4000, 5)
    labels, weights = (np.arange(4000, dtype=np.int32) % 7) - 1, positive(4000)
    attributes = np.arange(4001) * 5, numbers.ravel(), values.ravel()
    rows = zip(numbers.tolist(), values.tolist(), strict=True)
    tokens = [list(zip(*row, strict=True)) for row in rows]

    def compiled():
        own, classes, sums = count_pairs(attributes, 300, labels, weights)[:3]
        return sums[np.lexsort([classes, own])]

    twin = partial(structured.count_pairs, tokens, labels.tolist(), weights.tolist())
    return compiled, lambda: [total for _, total in sorted(twin().items())]


@loop(
    "structured._chains.Chains",
    "structured._chains.ChainSums",
    "structured._corpus.Corpus",
    "structured._corpus.Layout",
)
def chain_loss():
    """A few steps of training, against the objective at the weights that they reach."""
    words, y = sentences(4000, 6, 300)
    X = as_dicts(words)
    model = CRF(c2=0.1, max_iterations=3, all_possible_transitions=True).fit(X, y)
    labels, states, steps = list(model.classes_), model.state_features_, model.transition_features_
    table = [[steps.get((a, b), 0) for b in labels] for a in labels]

    def twin():
        total = 0.1 * sum(weight**2 for weight in [*states.values(), *steps.values()])
        for tokens, tags in zip(X, y, strict=True):
            scores = [
                [sum(v * states.get((name, label), 0) for name, v in own) for label in labels]
                for own in map(structured.attributes_of, tokens)
            ]
            path = list(map(labels.index, tags))
            total += structured.forward_backward(scores, [table] * (len(path) - 1))[0]
            total -= sum(map(list.__getitem__, scores, path))
            total -= sum(steps.get(pair, 0) for pair in zip(tags, tags[1:], strict=False))  # noqa: RUF007
        return total

    return lambda: model.fit(X, y).objective_, twin


@loop("structured._choices.Choices", "structured._choices.ChoiceSums", "structured._sums.Sums")
def choice_loss():
    n, k, d = 1500, 5, 6
    values, weights = normal(n, k, d), positive(d)
    features = np.tile(np.arange(d, dtype=np.int32), n * k)
    choices = Choices(np.arange(n + 1) * k, np.arange(n * k + 1) * d, features, values.ravel(), d)
    examples = [[dict(enumerate(row)) for row in own] for own in values.tolist()]
    agrees, named = [True] + [False] * (k - 1), dict(enumerate(weights.tolist()))

    def compiled():
        sums = ChoiceSums(choices, np.arange(n) * k, np.ones(n), weights)
        sums.add(0, n)
        return sums.loss

    return compiled, lambda: sum(structured.choice_loss(own, agrees, named)[0] for own in examples)


@loop("structured.steps")
def perceptron():
    """One example has one order, as the twin needs."""
    options = [dict(enumerate(row)) for row in normal(30, 40).tolist()]
    model = LogLinear(lambda _, y: options[y], range(30), solver="perceptron", max_iter=40)
    twin = partial(structured.averaged_perceptron, [(options, 3)], 40, {})
    return lambda: model.fit([0], [3]).coef_, lambda: list(twin().values())
