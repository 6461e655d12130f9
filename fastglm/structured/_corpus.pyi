from fastglm.core.types import Array, Floats, Indices
from fastglm.structured.reader import Attributes, Sequences

class Layout:
    n_labels: int
    n_dense: int
    n_functions: int
    n_groups: int
    size: int
    group_starts: Indices
    group_of_attribute: Array
    def __init__(
        self,
        n_labels: int,
        group_of_attribute: Array,
        n_wide: int,
        n_dense: int,
        narrow_sizes: Indices,
        narrow_labels: Array,
        n_functions: int,
        has_intercepts: bool,
        barriers: Floats,
    ) -> None: ...

class Corpus:
    def __init__(
        self, sequences: Sequences, layout: Layout, centre: Floats | None = None
    ) -> None: ...

def count_pairs(
    attributes: Attributes, n_attributes: int, labels: Array, weights: Floats
) -> tuple[Array, Array, Floats, Floats, Floats]: ...
