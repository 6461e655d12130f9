"""Which weights a CRF has, and where each lies for the kernels."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fastglm.core.resources import require_memory
from fastglm.core.types import Array, Floats, Indices, Mask
from fastglm.structured._corpus import Layout
from fastglm.structured.constraints import Allowed

# An attribute is given a whole line once its labels would fill this share of one.
WIDE_SHARE = 1 / 8


class Parts(NamedTuple):
    transitions: Floats
    intercepts: Floats
    states: Floats
    functions: Floats


@dataclass
class FeatureSet:
    """A vector of weights holds its `Parts` in their order, with no gaps."""

    transitions: Mask
    has_intercepts: bool
    # The state features, sorted by attribute and then label.
    attributes: Array
    labels: Array
    n_attributes: int
    n_functions: int

    @property
    def n_labels(self) -> int:
        return len(self.transitions)

    def parts(self, vector: Floats) -> Parts:
        sizes = [self.transitions.sum(), self.n_labels * self.has_intercepts, len(self.labels)]
        return Parts(*np.split(vector, np.cumsum(sizes)))

    def only_states(self, kept: Mask) -> "FeatureSet":
        return replace(self, attributes=self.attributes[kept], labels=self.labels[kept])

    def place(self, allowed: Allowed, n_dense: int) -> tuple[Layout, Indices]:
        """The layout, and each weight's cell in it. The first `n_dense` attributes get lines."""
        n_labels = self.n_labels
        barriers = allowed.barriers()
        width = barriers.shape[1]
        sizes = np.bincount(self.attributes, minlength=self.n_attributes)
        wide = sizes >= max(WIDE_SHARE * width, min(n_labels, 2))
        wide[:n_dense] = True
        narrow = ~wide & (sizes > 0)
        n_wide = int(wide.sum())
        groups = np.full(self.n_attributes, -1, np.int32)
        groups[wide] = n_labels + 1 + np.arange(n_wide)
        groups[narrow] = n_labels + 1 + n_wide + np.arange(narrow.sum())
        in_narrow = narrow[self.attributes]
        # Most have one or two labels, so loops that go by pairs have an end that can be predicted.
        spare = sizes[narrow] % 2
        places = np.arange(in_narrow.sum()) + np.repeat(np.cumsum(spare) - spare, sizes[narrow])
        narrow_labels = np.zeros(len(places) + spare.sum(), np.int32)
        narrow_labels[places] = self.labels[in_narrow]
        layout = Layout(
            n_labels,
            groups,
            n_wide,
            n_dense,
            sizes[narrow] + spare,
            narrow_labels,
            self.n_functions,
            self.has_intercepts,
            barriers,
        )
        states = groups[self.attributes].astype(np.intp) * width + self.labels
        states[in_narrow] = (n_labels + 1 + n_wide) * width + places
        before, after = np.nonzero(self.transitions)
        cells = [
            before * width + after,
            n_labels * width + np.arange(n_labels * self.has_intercepts),
            states,
            np.arange(layout.size - self.n_functions, layout.size),
        ]
        return layout, np.concatenate(cells)


def every_state(attributes: Indices, n_labels: int) -> tuple[Array, Array]:
    """These attributes, each with every label."""
    require_memory(
        300 * len(attributes) * n_labels,
        f"Training {len(attributes):,} attributes with each of {n_labels:,} labels",
        "Use all_possible_states=False.",
    )
    labels = np.tile(np.arange(n_labels, dtype=np.int32), len(attributes))
    return np.repeat(attributes.astype(np.int32), n_labels), labels
