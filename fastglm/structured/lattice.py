"""Decoding from arrays of scores."""

import heapq
import math
from typing import Any, NamedTuple

import numpy as np

from fastglm.core.checks import as_floats
from fastglm.core.errors import InputError
from fastglm.core.types import Array, Floats
from fastglm.structured._lattice import Lattice


class Path(NamedTuple):
    labels: Array
    score: float


class Posterior(NamedTuple):
    log_partition: float
    # P(y[t] = j), and P(y[t] = i, y[t + 1] = j), which is summed over t if one table was given.
    marginals: Floats
    pair_marginals: Floats


def viterbi(scores: Any, transitions: Any) -> Path:
    """The path with the greatest sum of scores[t, y[t]] and transitions[y[t], y[t + 1]].

    scores: (positions, labels).
    transitions: (labels, labels), or (positions - 1, labels, labels) for a table at each step.
    In both, -inf forbids a choice.
    """
    labels, score, _ = _loaded(scores, transitions).viterbi()
    return Path(labels.astype(np.intp), _checked(score))


def forward_backward(scores: Any, transitions: Any) -> Posterior:
    """log Z and the marginals, where P(path) = exp(its score) / Z. Arguments are as `viterbi`'s."""
    log_z, marginals, pairs = _loaded(scores, transitions).forward_backward()
    return Posterior(_checked(log_z), marginals.copy(), pairs.copy())


def _checked(total: float) -> float:
    if total == -math.inf:
        raise InputError("Every path is forbidden: each meets a score or transition of -inf.")
    if not math.isfinite(total):
        raise InputError("The scores are too large to sum in float64. Rescale them.")
    return total


def _loaded(scores: Any, transitions: Any) -> Lattice:
    scores, transitions = as_floats(scores, "scores"), as_floats(transitions, "transitions")
    if scores.ndim != 2 or not scores.shape[1]:
        raise InputError(f"scores must have shape (positions, labels), not {scores.shape}.")
    length, n_labels = scores.shape
    shapes = (n_labels, n_labels), (max(length - 1, 0), n_labels, n_labels)
    if transitions.shape not in shapes:
        raise InputError(
            f"For scores of shape {scores.shape}, transitions must have shape {shapes[0]} or "
            f"{shapes[1]}, not {transitions.shape}."
        )
    for name, array in (("scores", scores), ("transitions", transitions)):
        if array.size and not array.max() < math.inf:
            at = np.argwhere(~(array < math.inf))[0].tolist()
            raise InputError(
                f"{name}{at} is {array[tuple(at)]}. Only -inf and numbers are allowed."
            )
    lattice = Lattice(n_labels, length, transitions.ndim == 3)
    lattice.load(scores, transitions)
    return lattice


def best_paths(lattice: Lattice, count: int) -> list[Path]:
    """Up to `count` paths through a filled lattice, best first.

    Any other path leaves a found one at some last position, and is best off taking Viterbi's
    prefix from there. So each found path offers a detour for each earlier position and label.
    """
    labels, score, prefixes = lattice.viterbi()
    length, n_labels = prefixes.shape
    tables = np.broadcast_to(lattice.steps, (max(length - 1, 0), n_labels, n_labels))
    found = [Path(labels, score)]
    # (-score, the found path, position, label)
    detours: list[tuple[float, int, int, int]] = []
    free = length
    while len(found) < count:
        if free:
            # best[t, j]: the best prefix that ends in j and steps on to the path's next label
            best, steps = prefixes[:free].copy(), np.arange(min(free, length - 1))
            best[steps] += tables[steps, :, labels[steps + 1]]
            taken = np.arange(free), labels[:free]
            losses = best[taken][:, None] - best
            losses[taken] = np.inf
            wanted = min(count - len(found), losses.size)
            for cell in np.argpartition(losses.ravel(), wanted - 1)[:wanted].tolist():
                if (loss := float(losses.flat[cell])) < math.inf:
                    position, label = divmod(int(cell), n_labels)
                    heapq.heappush(detours, (loss - score, len(found) - 1, position, label))
        if not detours:
            break
        cost, parent, free, label = heapq.heappop(detours)
        labels, score = found[parent].labels.copy(), -cost
        labels[free] = label
        labels = lattice.with_best_prefix(labels, free)
        found.append(Path(labels, score))
    return found
