"""The parameters that all kernel models share, and checks of the others."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Literal

from fastglm.core.checks import check_choice, check_flag, is_count, is_number
from fastglm.core.errors import ParameterError, listing
from fastglm.core.estimator import Estimator
from fastglm.kernel.embedding import AnyKernel
from fastglm.pairwise.kernels import RBF, Kernel, Laplacian, Linear, Matern, Polynomial, Scaled

KERNELS: dict[str, Kernel | None] = {
    "rbf": RBF(),
    "linear": Linear(),
    "polynomial": Polynomial(),
    "poly": Polynomial(),
    "laplacian": Laplacian(),
    "matern": Matern(),
    "precomputed": None,
}


def is_word(value: object, word: str) -> bool:
    return isinstance(value, str) and value == word


def check_number(name: str, value: Any, *, zero: bool = False, auto: bool = False) -> None:
    if not ((auto and is_word(value, "auto")) or (is_number(value, 0) and (zero or value > 0))):
        wanted = "'auto' or " * auto + ("a number from 0" if zero else "a positive number")
        raise ParameterError(f"{name} must be {wanted}, not {value!r}.")


def check_count(name: str, value: Any) -> None:
    if not is_count(value):
        raise ParameterError(f"{name} must be a whole number from 1, not {value!r}.")


@dataclass(eq=False, repr=False)
class KernelParameters(Estimator):
    """
    Parameters of every kernel model
    --------------------------------
    kernel : a kernel such as `RBF(0.5)`, its lower-case name, "precomputed", or a function
        A function takes two rows and returns a number; Numba compiles it. With "precomputed",
        X holds the kernel of each row with each training row.
    gamma : float, optional
        Short for the kernel's own gamma. Without either, the width comes from the data.
    standardize : bool or "auto"
        Whether dense numeric columns get mean 0 and variance 1 first. "auto" does so unless a
        gamma, a function or another number in the columns' own units is given.
    categorical : names or numbers of columns to use as factors
    unseen : "error" or "average"
        What a level that training did not have gives: an error, or the mean of the levels.
    random_state : None, int or a NumPy generator
        Seeds the choice of centres, subsamples and folds.
    device : "auto", "cpu" or "cuda"
        "auto" is the GPU for a CuPy X. Regressors fit and predict there, and `SVC` predicts there.
    """

    kernel: Any = "rbf"
    _: KW_ONLY
    gamma: float | None = None
    standardize: bool | Literal["auto"] = "auto"
    categorical: Any = None
    unseen: Literal["error", "average"] = "error"
    random_state: Any = 0
    device: Literal["auto", "cpu", "cuda"] = "auto"

    def _has_own_units(self) -> bool:
        """Whether some parameter of this model refers to the columns as they are."""
        return False

    def _checked_kernel(self) -> tuple[AnyKernel, bool]:
        """The kernel, and whether to standardise."""
        check_choice("unseen", self.unseen, ("error", "average"))
        kernel = KERNELS.get(self.kernel, "") if isinstance(self.kernel, str) else self.kernel
        if (
            self.kernel is None
            or isinstance(kernel, type)
            or not (kernel is None or callable(kernel))
        ):
            raise ParameterError(
                "kernel must be a kernel such as RBF(0.5), a function of two rows, or one of "
                f"{listing(KERNELS)}, not {self.kernel!r}."
            )
        if self.gamma is not None and isinstance(kernel, Scaled):
            if kernel.gamma is not None:
                raise ParameterError(f"gamma is given twice: as {self.gamma!r} and in {kernel!r}.")
            kernel = replace(kernel, gamma=self.gamma)
        if not is_word(self.standardize, "auto"):
            check_flag("standardize", self.standardize)
            return kernel, bool(self.standardize)
        unit_free = isinstance(kernel, Kernel) and getattr(kernel, "gamma", None) is None
        return kernel, unit_free and not self._has_own_units()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = is_word(self.kernel, "precomputed")
        return tags
