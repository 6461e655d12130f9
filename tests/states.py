"""Comparing all that two models hold."""

from functools import cached_property

import numpy as np
import pandas as pd
import scipy.sparse as sp

from fastglm.families._likelihoods import Likelihood
from fastglm.linear.stepper import Stepper


def state_of(value):
    """Plain, comparable data for everything that pickle would keep, however deep or private."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float):
        return value if value == value else "nan"
    if callable(value) and hasattr(value, "__qualname__"):
        return value
    if value is None or type(value) in (bool, int, str, bytes, set):
        return value
    if isinstance(value, np.ndarray):
        return value.dtype.str, value.shape, state_of(value.tolist())
    if sp.issparse(value):
        return "sparse", state_of(value.toarray())
    if isinstance(value, list | tuple | range):
        return [state_of(item) for item in value]
    if isinstance(value, dict):
        return {key: state_of(item) for key, item in value.items()}
    if isinstance(value, pd.DataFrame):
        return state_of(value.to_dict("list"))
    if isinstance(value, np.random.Generator):
        return state_of(value.bit_generator.state)
    if isinstance(value, Likelihood):  # its fifth argument only says how y was given to fit
        return state_of(value.__reduce__()[1][:4])
    if isinstance(value, Stepper):  # its arrays have padding, and cells that nothing reads
        planes = [value.plane(slot) for slot in range(value.slots.size)]
        rest = {"dense": planes, "indexed": value.indexed[:, :, value.slots.size :]}
        return state_of(vars(value) | rest)
    kind, (_, arguments, held, *_) = type(value), (*value.__reduce_ex__(4), None)
    if isinstance(held, dict):
        caches = [name for name in held if isinstance(getattr(kind, name, None), cached_property)]
        held = {name: item for name, item in held.items() if name not in caches}
    return kind.__name__, state_of(arguments), state_of(held)
