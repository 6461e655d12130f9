from fastglm.core.types import Array, Floats, Indices

def tally_codes(codes: Array, lowest: int, n_codes: int, weights: Floats | None) -> Floats: ...

class Matrix:
    n_rows: int
    n_columns: int
    n_dense: int
    entries_per_row: float
    by_rows: bool
    canonical: bool
    is_sparse: bool
    rows: Indices | None
    shift: Floats | None
    def __init__(
        self,
        n_rows: int,
        numeric: Array | list[Array] | None = None,
        factors: list[tuple[Array, int, Indices]] | None = None,
        sparse: tuple[Array, Array, Array] | None = None,
        n_indexed: int = 0,
    ) -> None: ...
    def take(self, rows: Indices) -> Matrix: ...
    def shuffled(self, rows: Indices) -> Matrix: ...
    def pattern(self) -> Matrix | None: ...
    def shifted(self, shift: Floats | None) -> Matrix: ...
    def centred(self) -> Matrix: ...
