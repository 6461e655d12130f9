"""Models and data, as the pictures take them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastglm.core.checks import as_floats, check_not_empty, require
from fastglm.core.errors import InputError, InputTypeError, not_fitted_error
from fastglm.core.types import ColumnKey, Floats
from fastglm.design.tables import Table, as_table
from fastglm.linear.regressors import GLM


def named_models(models: Any, *needs: str) -> list[tuple[str | None, Any]]:
    """(name in the legend, model) pairs. A model by itself has no name."""
    named: list[tuple[str | None, Any]] = [(None, models)]
    if isinstance(models, Mapping):
        named = [(str(name), model) for name, model in models.items()]
    elif isinstance(models, list | tuple):
        named = [(repr(model), model) for model in models]
    require(bool(named), "models", "at least one model", models)
    for _, model in named:
        check_model(model, *needs)
    return named


def check_model(model: Any, *needs: str) -> None:
    name = type(model).__name__
    if not getattr(model, "__sklearn_is_fitted__", lambda: True)():
        raise not_fitted_error(f"This {name} is not fitted yet. Call fit first.")
    for need in needs:
        if not hasattr(model, need):
            raise InputTypeError(
                f"This picture needs a model with {need}, which this {name} lacks."
            )


def probabilities(model: Any, X: Any, **options: Any) -> Floats:
    """A column for each class."""
    if isinstance(model, GLM):
        # A binomial GLM of two labels predicts the probability of the second.
        second = model.predict(X, **options)
        return np.column_stack([1 - second, second])
    check_model(model, "predict_proba")
    return model.predict_proba(X, **options)


def spanning(values: Floats, margin: float) -> tuple[float, float]:
    """The range of the finite values, widened by this share of itself at each end."""
    finite = values[np.isfinite(values)]
    if not len(finite):
        raise InputError("X has a column without finite numbers, so there is nothing to draw.")
    low, high = finite.min(), finite.max()
    room = margin * (high - low) if high > low else abs(low) / 10 or 0.5
    return low - room, high + room


@dataclass
class Columns:
    """The numeric columns of X that go along the axes."""

    table: Table
    keys: list[ColumnKey]
    # (columns, rows)
    values: Floats

    @classmethod
    def of(cls, X: Any, model: Any, counts: Collection[int]) -> "Columns":
        """Those that the model was fitted on, if X has their names; else all of X."""
        table = as_table(X)
        check_not_empty(table.n_rows, table.n_columns)
        keys = list(table.keys or range(table.n_columns))
        fitted = list(getattr(model, "feature_names_in_", ()))
        chosen = fitted if len(fitted) in counts and set(fitted) <= set(keys) else keys
        if len(chosen) not in counts:
            wanted = " or ".join(map(str, counts))
            raise InputError(
                f"This picture has room for {wanted} of X's columns, but X has {len(chosen):,}. "
                "Fit the model on those that you want to see."
            )
        block = [table.numbers(keys.index(key)) for key in chosen]
        return cls(table, chosen, as_floats(np.array(block), "X"))

    @property
    def names(self) -> list[str]:
        return [str(key) if self.table.keys else f"x{key}" for key in self.keys]

    def like(self, *columns: Floats) -> Any:
        """Other rows, in a form that a model fitted on X takes."""
        if self.table.keys is None:
            return np.column_stack(columns)
        import narwhals

        # Only the tables of Polars and Arrow frames hold a narwhals frame.
        frame = getattr(self.table, "frame", None)
        library = frame.implementation if isinstance(frame, narwhals.DataFrame) else "pandas"
        by_name: dict[Any, Floats] = dict(zip(self.keys, columns, strict=True))
        return narwhals.from_dict(by_name, backend=library).to_native()


def name_of(values: Any, default: str) -> str:
    """That of a series, if it has one."""
    name = getattr(values, "name", None)
    return default if name is None or name == "" else str(name)
