"""Seeded fuzzers of the file readers: python -m tests.fuzzing bytes|structure|conll TRIALS [SEED]

Each trial is named before it runs, so the last line tells which one crashed or hung.
"""

import faulthandler
import gzip
import io
import random
import sys
import tempfile
import warnings
from collections import Counter
from functools import cache
from pathlib import Path

import numpy as np

import fastglm
from fastglm.files.archive import VERSION, read_archive, write_archive
from fastglm.files.values import KINDS
from tests.saved.cases import CASES, attributes, predictions
from tests.saved.make import FOLDER
from tests.states import state_of

NUMBERS = [0, 1, 2, 3, -1, 7, 8, 9, 255, 2**31 - 1, 2**31, 2**40, 2**52 - 1, 2**63, 10**30]
FLOATS = [0.0, -1.0, 0.5, 1e-320, 1e-200, 1e9, 1e200, -1e308, 1e308, np.inf, -np.inf, np.nan]
ODDITIES = [None, True, False, "", "os.system", [], {}, [[]], {"float": ["nan"]}, -0.5, 1e308]
TYPES = ["f4", "f8", "i1", "i8", "u1", "u4", "u8", "?", "U2", "M8[s]"]
LINES = [
    *("# a = b", "#", "", " ", "\t", "-DOCSTART- O", "a B", "a\tB", "a b c", "\ufeff", "\0 \r"),
    *("\t".join([first, *"_______a_"]) for first in ("1", "2", "1-2", "1.1", "²", "")),
]


@cache
def kept(name):
    return (FOLDER / f"version{VERSION}" / f"{name}.fastglm").read_bytes()


def garbled(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 8])):
        # A zip's directory, which steers its reader, is at the end.
        at = rng.choice([rng.randrange(len(data) + 1), max(len(data) - rng.randrange(300), 0)])
        size, other = rng.choice([1, 2, 4, 40]), rng.randrange(len(data) + 1)
        patch = rng.choice([rng.randbytes(size), b"\xff" * size, bytes(size), data[other:][:size]])
        data[at : at + rng.choice([size] * 6 + [0, len(data)])] = patch
    return bytes(data)


def fuzz_bytes(rng, note):
    """A garbled file is refused, unless the bytes that changed mean nothing."""
    note(name := rng.choice(list(CASES)))
    with tempfile.TemporaryFile() as file:  # a wild seek fails otherwise than in memory
        file.write(garbled(kept(name), rng))
        model = fastglm.load(file, **CASES[name].own)
    whole = fastglm.load(io.BytesIO(kept(name)), **CASES[name].own)
    assert state_of(model) == state_of(whole)


def places(data):
    """(container, key) of every part of a JSON document."""
    for key in data if type(data) is dict else range(len(data)) if type(data) is list else ():
        yield data, key
        yield from places(data[key])


def mutate_array(array, rng):
    if array.ndim and rng.random() < 0.3:
        axis = rng.randrange(array.ndim)
        return resized(array, axis, rng.choice([0, 1, 2, array.shape[axis] + 1, 40]))
    if not array.size or array.dtype.kind not in "biuf" or rng.random() < 0.2:
        retyped = np.resize(np.arange(3), array.shape).astype(rng.choice(TYPES))
        return rng.choice([retyped, array.T, array.ravel(), array[None], array[::-1].copy()])
    array = array.astype(
        rng.choice([array.dtype, "u8"]) if array.dtype.kind == "u" else array.dtype
    )
    values = np.array(FLOATS if array.dtype.kind == "f" else NUMBERS[:-2]).astype(array.dtype)
    array.flat[rng.choice([rng.randrange(array.size), slice(None)])] = rng.choice(values)
    return array


def resized(array, axis, size):
    return array.take(range(size), axis, mode="wrap") if array.size else array


def mutate_size(document, arrays, rng):
    """Change one size nearly everywhere, which gets furthest past the checks."""
    old = rng.choice([size for array in arrays.values() for size in array.shape])
    new, share = max(old + rng.choice([-1, 1, 8]), 0), rng.choice([0.8, 1])
    for name, array in arrays.items():
        for axis, size in enumerate(array.shape):
            if size == old and rng.random() < share:
                arrays[name] = resized(arrays[name], axis, new)
    for holder, key in list(places(document["fitted"]))[::-1]:
        if rng.random() < share / 2 and type(value := holder[key]) in (int, list):
            if value == old:
                holder[key] = new
            elif type(value) is list and len(value) == old > 1:
                holder[key] = (value * 9)[:new]


def mutate_document(document, rng):
    parts = list(places(document[rng.choice(["fitted"] * 5 + ["parameters"])]) or places(document))
    holder, key = rng.choice(parts)
    value, foreign = (
        holder[key],
        list(places(read_archive(io.BytesIO(kept(rng.choice(list(CASES)))))[0])),
    )
    alike = [other[at] for other, at in foreign if at == key or type(other[at]) is type(value)]
    choices = [rng.choice(ODDITIES), {rng.choice(list(KINDS)): [value]}, rng.choice(alike or [0])]
    choices += [other[at] for other, at in foreign if at == key and type(key) is str][:3]
    if type(value) in (int, float):
        choices += [*rng.sample(NUMBERS, 3), value + 1, value - 1, rng.choice(FLOATS[:-3])]
    elif type(value) is bool:
        choices += [not value] * 5
    elif type(value) is list:
        choices += [value[1:], value[:-1], value * 2, value[::-1]]
    if rng.random() < 0.05:
        del holder[key]
    else:
        holder[key] = rng.choice(choices)


def fuzz_structure(rng, note):
    """A file with right checksums is refused, or gives a model that cannot harm the process."""
    note(name := rng.choice(list(CASES)))
    case, (document, arrays) = CASES[name], read_archive(io.BytesIO(kept(name)))
    for _ in range(rng.choice([1, 1, 1, 2, 3])):
        if (draw := rng.random()) < 0.45:
            mutate_document(document, rng)
        elif draw < 0.55:
            mutate_size(document, arrays, rng)
        else:
            key = rng.choice(list(arrays))
            arrays[key] = np.array(mutate_array(arrays[key], rng))
    used = {holder[key] for holder, key in places(document) if type(holder[key]) is str}
    write_archive(file := io.BytesIO(), document, {k: v for k, v in arrays.items() if k in used})
    model = fastglm.load(file, **case.own)
    return {
        **predictions(model, case),
        "attributes": lambda: (attributes(model), repr(model)),
        "save": lambda: model.save(io.BytesIO()),
        **({"sample": lambda: model.sample(9, 0)} if hasattr(model, "sample") else {}),
        **({"stream": lambda: model.partial_fit(case.X, case.y)} if case.stream else {}),
    }


def fuzz_conll(rng, note):
    """Any file gives sentences that match their labels, or one of our errors."""
    kinds = rng.sample(LINES, rng.randint(1, 5))
    data = rng.choice(["\n", "\r\n"]).join(rng.choices(kinds, k=rng.randint(0, 12))).encode()
    name = rng.choice(["a.txt", "a.gz"])
    data = gzip.compress(data, mtime=0) if name == "a.gz" else data
    data = garbled(data, rng) if rng.random() < 0.3 else data
    columns = [None] * 9 + [0, -1, 2, 10**20, "form", "misc", "none", [0, -1], [], 0.5, [[0]]]
    encoding = rng.choice(["utf-8-sig"] * 9 + ["utf-16", "latin-1", "none", "hex"])
    note(arguments := (rng.choice(columns), rng.choice(columns), encoding))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, name).write_bytes(data)
        X, y = fastglm.read_conll(Path(folder, name), *arguments)
    assert all(X) and list(map(len, X)) == list(map(len, y))
    assert not any("" in labels for labels in y)


FUZZERS = {
    "bytes": (fuzz_bytes, fastglm.ModelFileError),
    "structure": (fuzz_structure, fastglm.ModelFileError),
    "conll": (fuzz_conll, (fastglm.InputError, fastglm.ParameterError)),
}


def run(kind, n_trials, first=0):
    fuzz, refusals = FUZZERS[kind]
    outcomes, inputs = Counter(), state_of([case.X for case in CASES.values()])
    for seed in range(first, first + n_trials):
        faulthandler.dump_traceback_later(60, exit=True)
        try:
            calls = fuzz(random.Random(seed), lambda what, seed=seed: print(seed, what, flush=True))
        except refusals:
            outcomes["refused"] += 1
            continue
        outcomes["read"] += 1
        for name, call in (calls or {}).items():
            try:
                call()
            except Exception as error:  # nonsense may fail, so long as Python survives it
                print(f"  {name}: {error!r:.150}")
    faulthandler.cancel_dump_traceback_later()
    assert state_of([case.X for case in CASES.values()]) == inputs
    print(outcomes["read"], "read,", outcomes["refused"], "refused")


if __name__ == "__main__":
    faulthandler.enable()
    warnings.simplefilter("ignore")
    run(sys.argv[1], *map(int, sys.argv[2:]))
