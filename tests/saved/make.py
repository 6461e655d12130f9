"""Save each case that has no file yet, with its answers: python -m tests.saved.make

A file that exists stands for those of users, and is never made again.
"""

import json
from dataclasses import is_dataclass
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from fastglm.files.archive import VERSION
from tests.saved.cases import CASES, attributes, fitted, predictions

FOLDER = Path(__file__).parent


def leaves(value):
    """The numbers in a result, and the text of anything else."""
    if sp.issparse(value):
        value = value.toarray()
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if is_dataclass(value):
        value = vars(value)
    if isinstance(value, dict):
        value = list(value.items())
    if isinstance(value, list | tuple):
        return [leaf for item in value for leaf in leaves(item)]
    return [
        float(f"{value:.11g}")
        if isinstance(value, float)
        else getattr(value, "__name__", str(value))
    ]


def answers(model, case):
    """At most about twelve values of each prediction and attribute, from all over it."""
    results = {name: call() for name, call in predictions(model, case).items()} | attributes(model)
    flat = {name: leaves(result) for name, result in results.items()}
    return {name: values[:: len(values) // 12 + 1] for name, values in flat.items()}


if __name__ == "__main__":
    folder = FOLDER / f"version{VERSION}"
    folder.mkdir(exist_ok=True)
    listing = folder / "answers.jsonl"
    for name, case in CASES.items():
        if not (path := folder / f"{name}.fastglm").exists():
            fitted(name).save(path)
            with listing.open("a") as file:
                print(json.dumps([name, answers(fitted(name), case)]), file=file)
