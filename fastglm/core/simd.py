"""Choice between the vector builds of the compiled modules."""

import os

from fastglm.core._cpu import supported_levels


def _chosen_level() -> str:
    supported = supported_levels()
    level = os.environ.get("FASTGLM_SIMD") or supported[-1]
    if level not in supported:
        raise ImportError(
            f"FASTGLM_SIMD is {level!r}, but this processor runs {', '.join(supported)}. "
            "Set it to one of those, or unset it."
        )
    return level


LEVEL = _chosen_level()


def prefer_vector_build(package_path: list[str]) -> None:
    """Make a package import its compiled modules from the chosen build's folder."""
    if LEVEL != "baseline":
        package_path.insert(0, os.path.join(package_path[0], f"_{LEVEL}"))
