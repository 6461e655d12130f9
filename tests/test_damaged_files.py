"""Files that `load` must refuse, and a short run of each fuzzer."""

import io
import json
import pickle
import sys
import tracemalloc
import zipfile

import numpy as np
import pytest

import fastglm
from fastglm import ModelFileError
from fastglm.files import archive
from fastglm.files.values import Writing
from tests.fuzzing import FUZZERS, kept, places
from tests.saved.cases import CASES
from tests.support import run_python


def entries_of(name):
    with zipfile.ZipFile(io.BytesIO(kept(name))) as file:
        return {entry: file.read(entry) for entry in file.namelist()}


def zipped(entries, sealed=True, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", compression) as out:
        for name, data in entries.items():
            out.writestr(name, data)
        out.comment = archive._seal(out.infolist()) if sealed else b""
    return file.getvalue()


def assert_refused(data, message, **own):
    """Refusing also takes next to no memory."""
    tracemalloc.start()
    try:
        with pytest.raises(ModelFileError, match=message):
            fastglm.load(io.BytesIO(data), **own)
        assert tracemalloc.get_traced_memory()[1] < 2e7
    finally:
        tracemalloc.stop()


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def test_every_cut_is_refused_by_name(tmp_path):
    whole = kept("Histogram")
    for size in range(len(whole)):
        with pytest.raises(ModelFileError, match=r"cut short|altered"):
            fastglm.load(io.BytesIO(whole[:size]))
    (path := tmp_path / "half").write_bytes(whole[:900])
    with pytest.raises(ValueError, match=r"Cannot load .*half: it is cut short"):
        fastglm.load(path)


def test_other_files_and_edits():
    entries, whole = entries_of("SVC"), kept("SVC")
    edited = entries | {"model.json": entries["model.json"].replace(b'"C": 1.0', b'"C": 2.0')}
    assert_refused(pickle.dumps(fastglm.GLM()), "no model file")
    assert_refused(zipped({"a.npy": npy([1])}), "no model.json")
    assert_refused(zipped({"model.json": "[]"}), "no fastglm model")
    assert_refused(whole.replace(b'"C": 1.0', b'"C": 2.0'), "damaged.*CRC")
    assert_refused(zipped(edited, sealed=False), "altered")
    assert_refused(zipped(entries | {"more.npy": npy([1])}), "nothing uses 'more.npy'")


def test_a_newer_file_says_so_whatever_else_has_changed():
    document = json.dumps({"format": "fastglm model", "version": archive.VERSION + 1})
    newer = zipped({"model.json": document, "new": "?"}, False, zipfile.ZIP_DEFLATED)
    assert_refused(zipped({"model.json": document, "new": "?"}, False), "version 2.*Upgrade")
    assert_refused(newer, "compressed.*newer")


def test_bombs(monkeypatch):
    assert_refused(zipped({"model.json": b" " * 2**25}, True, zipfile.ZIP_DEFLATED), "compressed")
    data = bytearray(kept("SVC"))
    at = data.rindex(b"PK\x01\x02") + 20
    data[at : at + 8] = b"\xfe\xff\xff\x7f" * 2
    assert_refused(data, "claim more than it holds")
    monkeypatch.setattr(archive, "fits_in_memory", lambda n_bytes: n_bytes < 1000)
    assert_refused(kept("SVC"), "memory")


@pytest.mark.parametrize("text", ["[" * 10**5, '{"a\\"]]":' * 10**4, '["\\\\",' * 10**4], ids=len)
def test_deep_nesting_under_any_recursion_limit(text):
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(10**8)
    try:
        assert_refused(zipped({"model.json": text}), "nested")
    finally:
        sys.setrecursionlimit(limit)


def header(shape):
    described = {"descr": "<f8", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), described)
    return file.getvalue()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (header((10**9,)) + bytes(8), "claims the shape"),
        (header((0, 10**12)), "claims the shape"),
        (header((-1,)), "no array of numbers"),
        (npy(np.array([print])), "no array of numbers"),
        (npy(np.zeros(2, "i4,i4")), "no array of numbers"),
        (npy(np.array([2], "u1").view(bool)), "no values of its type"),
        (npy(np.array([2**30], "u4").view("U1")), "no values of its type"),
    ],
    ids=range(7),
)
def test_lying_arrays(data, message):
    assert_refused(zipped(entries_of("SVC") | {"lie.npy": data}), message)


def with_first(value):
    return lambda array: (
        np.append(value, array.ravel()[1:]).astype(array.dtype).reshape(array.shape)
    )


@pytest.mark.parametrize(
    ("name", "field", "change", "message"),
    [
        ("GLM", "model", "os.system", "'os.system' is no model"),
        ("GLM", "alpha", {"os.system": ["true"]}, "no kind of value"),
        ("GLM", "alpha", {"polars_frame": [{"mapping": [["a", []], ["b", [1, 2]]]}]}, "parameters"),
        ("GLM", "parameters", {"__class__": 1}, "Invalid parameter"),
        ("GLM", "count", 10**12, "coefficients: it has the shape"),
        ("GLM", "coefficients", lambda a: a[1:], r"shape \(3, 1\), where .* has \(4, 1\)"),
        ("GLM", "coefficients", lambda a: a.astype("f4"), "not of float64"),
        ("GLM", "listed", with_first(4), "below 4"),
        ("GLM-frame", "bases", [9], "a base is no level"),
        ("GLM-frame", "position", 0, "two roles"),
        ("PoissonRegression", "keywords", {"out": {"column": {"name": "x"}}}, "keywords"),
        ("PoissonRegression", "knots", [1.0, 0.0], "knots: it does not rise"),
        ("PoissonRegression", "degree", 10**9, "degree"),
        ("PoissonRegression-stream", "steps", 2**53, "steps: it is not a count"),
        ("PoissonRegression-stream", "dense", with_first(2), "lacks a column"),
        ("PoissonRegression-stream", "rule", {"SGD": []}, "does not suit its rule"),
        ("OrdinalRegression", "thresholds", lambda a: a[::-1].copy(), "do not rise"),
        ("SVC", "n_support_", with_first(0), "do not share out"),
        ("SVC-precomputed", "centres", with_first(36), "no training row"),
        ("SVC-precomputed", "centres", with_first(-1), "no training row"),
        ("KMeans", "centres", with_first(np.nan), "not all of it is finite"),
        ("GaussianMixture-full", "covariances_", np.negative, "positive definite"),
        ("Histogram", "edges_", with_first(9), "must rise"),
        ("CRF", "state_labels", with_first(3), "below 3"),
        ("CRF", "labels_per_attribute", with_first(0), "lack attributes"),
        ("CRF", "weights", lambda a: a[1:], "do not match"),
    ],
)
def test_wrong_contents_with_right_checksums(name, field, change, message):
    document, arrays = archive.read_archive(io.BytesIO(kept(name)))
    if callable(change):
        key = next(key for key in arrays if key.endswith(f"-{field.strip('_')}.npy"))
        arrays[key] = change(arrays[key])
    else:
        next(holder for holder, key in places(document) if key == field)[field] = change
    archive.write_archive(file := io.BytesIO(), document, arrays)
    assert_refused(file.getvalue(), message, **CASES[name].own)


@pytest.mark.parametrize(
    "state",
    [
        {"bit_generator": "MT19937", "state": {"key": np.ones(624, "u4"), "pos": 10**8}},
        {"bit_generator": "PCG64", "state": {"state": 0, "inc": 0}, "has_uint32": 0, "uinteger": 0},
    ],
)
def test_generators_that_would_read_out_of_bounds_or_never_move(state):
    document, arrays = archive.read_archive(io.BytesIO(kept("KMeans")))
    writing = Writing(arrays)
    document["parameters"]["random_state"] = {"Generator": [writing.value(state)]}
    archive.write_archive(file := io.BytesIO(), document, arrays)
    assert_refused(file.getvalue(), "no random generator")


@pytest.mark.parametrize("kind", FUZZERS)
def test_fuzzing(kind):
    done = run_python("-m", "tests.fuzzing", kind, "400")
    assert done.returncode == 0, done.stdout[-500:] + done.stderr
    read, _, refused, _ = done.stdout.splitlines()[-1].split()
    assert min(int(read), int(refused)) >= 10
