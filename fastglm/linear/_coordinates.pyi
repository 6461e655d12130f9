from fastglm.core.types import Floats, Indices
from fastglm.design._columns import Columns

class Quadratic:
    @staticmethod
    def of_matrix(hessian: Floats) -> Quadratic: ...
    @staticmethod
    def of_columns(
        columns: Columns, places: Indices, weights: Floats, coupling: Floats | None
    ) -> Quadratic: ...
    def minimise(
        self,
        x: Floats,
        anchor: Floats,
        linear: Floats,
        residuals: Floats | None,
        penalty: Floats,
        target: float,
        forcing: float,
    ) -> tuple[float, bool]: ...

def penalty_value(penalty: Floats, x: Floats) -> float: ...
def extrapolate(x: Floats, before: Floats, share: float, penalty: Floats) -> Floats: ...
