"""scikit-learn's estimator protocol, without importing scikit-learn until it is the caller."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, fields
from inspect import signature
from itertools import repeat
from os import PathLike
from typing import IO, Any, ClassVar, Literal, Self, SupportsIndex, TypeAlias

import numpy as np

from fastglm.core.errors import ParameterError, listing, not_fitted_error

Request = bool | str | None
Source: TypeAlias = str | PathLike[str] | IO[bytes]


def describe_input(results: dict[str, Any], n_columns: int, keys: Sequence[object] | None) -> None:
    """Add the attributes by which scikit-learn knows what X was."""
    results["n_features_in_"] = n_columns
    if keys is not None and all(map(isinstance, keys, repeat(str))):
        results["feature_names_in_"] = np.fromiter(keys, object, len(keys))


def _from_buffers(kind: type, state: dict[str, Any] | None) -> Any:
    """Dask sends arrays as buffers that may arrive unaligned, which no kernel reads."""
    model: Any = object.__new__(kind)
    model.__dict__.update(deepcopy(state or {}))
    return model


@dataclass(eq=False, repr=False)
class Estimator:
    """Subclasses are dataclasses whose fields are their parameters."""

    _estimator_type: ClassVar[
        Literal["classifier", "regressor", "clusterer", "density_estimator"] | None
    ]

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The parameters by name."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def set_params(self, **params: Any) -> Self:
        """Change parameters; they are checked when they are next used."""
        known = self.get_params()
        if unknown := [name for name in params if name not in known]:
            raise ParameterError(
                f"Invalid parameter {listing(unknown)} for {type(self).__name__}. "
                f"Its parameters are {listing(known, len(known))}."
            )
        for name, value in params.items():
            setattr(self, name, value)
        return self

    def save(self, path: Source) -> None:
        """Write the fitted model to a path, in one step, or to a binary file. See `load`."""
        from fastglm.files.models import save

        save(self, path)

    def __repr__(self) -> str:
        changed = [
            f"{field.name}={getattr(self, field.name)!r}"
            for field in sorted(fields(self), key=lambda field: bool(field.kw_only))
            if repr(getattr(self, field.name)) != repr(field.default)
        ]
        return f"{type(self).__name__}({', '.join(changed)})"

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        if int(protocol) < 5:
            return super().__reduce_ex__(protocol)
        return _from_buffers, (type(self), self.__getstate__())

    def __sklearn_is_fitted__(self) -> bool:
        return "n_features_in_" in self.__dict__

    def _not_fitted(self) -> Exception:
        return not_fitted_error(f"This {type(self).__name__} is not fitted yet. Call fit first.")

    def _replace_results(self, results: dict[str, Any]) -> None:
        """Swap in a finished fit's attributes at once, so a failed fit changes nothing."""
        state = self.__dict__
        if "n_features_in_" not in state:
            state.update(results)
        else:
            self.__dict__ = {name: state[name] for name in state if name[-1] != "_"} | results

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import (
            ClassifierTags,
            InputTags,
            RegressorTags,
            Tags,
            TargetTags,
            TransformerTags,
        )

        classifier = self._estimator_type == "classifier"
        return Tags(
            estimator_type=self._estimator_type,
            target_tags=TargetTags(self._estimator_type not in ("clusterer", "density_estimator")),
            classifier_tags=ClassifierTags() if classifier else None,
            regressor_tags=RegressorTags() if self._estimator_type == "regressor" else None,
            transformer_tags=TransformerTags() if hasattr(self, "transform") else None,
            input_tags=InputTags(sparse=True),
        )

    def get_metadata_routing(self) -> Any:
        """Which extra arguments scikit-learn's meta-estimators should pass to each method."""
        from sklearn.utils.metadata_routing import MetadataRequest, get_routing_for_object

        if hasattr(self, "_metadata_request"):
            return get_routing_for_object(self._metadata_request)
        request = MetadataRequest(owner=type(self).__name__)
        for method in (
            "fit",
            "partial_fit",
            "predict",
            "predict_proba",
            "decision_function",
            "score",
        ):
            if hasattr(self, method):
                for name in signature(getattr(self, method)).parameters.keys() - {"X", "y"}:
                    getattr(request, method).add_request(param=name, alias=None)
        return request

    def _request(self, method: str, aliases: dict[str, Request]) -> Self:
        request = self.get_metadata_routing()
        wanted = getattr(request, method)
        if unknown := aliases.keys() - wanted.requests.keys():
            raise TypeError(f"{type(self).__name__}.{method} takes no {listing(sorted(unknown))}.")
        for name, alias in aliases.items():
            wanted.add_request(param=name, alias=alias)
        self._metadata_request = request
        return self

    def set_fit_request(self, **aliases: Request) -> Self:
        """Ask scikit-learn's metadata routing for arguments of `fit`."""
        return self._request("fit", aliases)

    def set_partial_fit_request(self, **aliases: Request) -> Self:
        """Ask scikit-learn's metadata routing for arguments of `partial_fit`."""
        return self._request("partial_fit", aliases)

    def set_predict_request(self, **aliases: Request) -> Self:
        """Ask scikit-learn's metadata routing for arguments of `predict`."""
        return self._request("predict", aliases)

    def set_score_request(self, **aliases: Request) -> Self:
        """Ask scikit-learn's metadata routing for arguments of `score`."""
        return self._request("score", aliases)
