"""NumPy's random generators, whose compiled code trusts any state that it is given."""

from typing import Any

import numpy as np

ENGINES = ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")


def as_generator_state(generator: Any) -> list[Any]:
    if isinstance(generator, np.random.RandomState):
        return [generator.get_state(legacy=False)]
    return [generator.bit_generator.state]


def from_generator_state(kind: Any, state: dict[str, Any]) -> Any:
    name, words = state["bit_generator"], state["state"]
    if name not in ENGINES:
        raise ValueError(f"the random generator {name!r:.60} is not one of NumPy's")
    # A position indexes a buffer, and a generator of zeros never ends a draw that rejects them.
    placed = words.get("pos", 0) in range(625) and state.get("buffer_pos", 0) in range(5)
    moves = words.get("inc", 1) % 2 and (name != "MT19937" or np.any(words["key"][1:624]))
    if not (placed and moves):
        raise ValueError("no random generator can be in that state")
    generator = kind(getattr(np.random, name)(0))
    if kind is np.random.RandomState:
        generator.set_state(state)
    else:
        generator.bit_generator.state = state
    return generator
