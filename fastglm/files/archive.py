"""The container: a zip, not compressed, of one JSON document and .npy arrays."""

import hashlib
import json
import math
import os
import re
import stat
import struct
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any, TypeAlias

import numpy as np

from fastglm.core.errors import ModelFileError
from fastglm.core.estimator import Source
from fastglm.core.resources import fits_in_memory
from fastglm.core.types import Array

Json: TypeAlias = Any

FORMAT, VERSION = "fastglm model", 1
DOCUMENT = "model.json"
MAX_DEPTH = 600
# Python's objects take up to about this many times the room of the JSON that describes them.
JSON_GROWTH = 30
BLOCK_BYTES = 2**20

NPY_MAGIC = b"\x93NUMPY\x01\x00"
NPY_TYPE = r"\|[biu]1|<[iuf][248]|[<|][US][1-9]\d{0,8}|<[Mm]8(?:\[\d{0,9}[a-zA-Z]{1,2}\])?"
NPY_HEADER = re.compile(
    rf"\{{'descr': '({NPY_TYPE})', 'fortran_order': (True|False), "
    r"'shape': \(((?:\d{1,18},? ?){0,32})\), \} *\n"
)
NOT_NESTING = bytes(set(range(256)) - set(b'"[]{}'))
# What zipfile raises on bytes that are no zip.
ZIP_FAULTS = (zipfile.BadZipFile, struct.error, EOFError, OverflowError, RuntimeError, ValueError)


def _seal(entries: list[zipfile.ZipInfo]) -> bytes:
    """A digest of each entry's checksum, which a tool that edits an entry does not renew."""
    listed = "".join(f"{e.filename} {e.file_size} {e.CRC}\n" for e in entries)
    return hashlib.sha256(listed.encode()).hexdigest().encode()


@contextmanager
def _replacing(path: str) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` in one step, once it is whole and on the disk."""
    path = os.path.realpath(path)
    old = os.stat(path) if os.path.exists(path) else None
    if old and not stat.S_ISREG(old.st_mode):
        raise ModelFileError(f"{path} is a folder or a device. Pass the name of a file.")
    folder, name = os.path.split(path)
    draft = os.path.join(folder, f".{name[:40]}.{os.urandom(6).hex()}.tmp")
    try:
        with open(draft, "xb") as file:
            if old:
                os.chmod(draft, stat.S_IMODE(old.st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    except BaseException as error:
        with suppress(OSError):
            os.remove(draft)
        if isinstance(error, OSError) and error.filename == draft:
            error.filename = path
        raise


def write_archive(target: Source, document: Json, arrays: dict[str, Array]) -> None:
    if isinstance(target, str | os.PathLike):
        with _replacing(os.fspath(target)) as file:
            return write_archive(file, document, arrays)
    text = json.dumps({"format": FORMAT, "version": VERSION} | document, allow_nan=False).encode()
    _check_depth(text)
    # Entries carry no date, so that one model always gives the same bytes.
    with zipfile.ZipFile(target, "w") as archive:
        archive.writestr(zipfile.ZipInfo(DOCUMENT), text)
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(name), "w", force_zip64=array.nbytes > 2**30) as out:
                header = np.lib.format.header_data_from_array_1_0(array)
                np.lib.format.write_array_header_1_0(out, header)
                for block in _blocks(array):
                    out.write(block)
        archive.comment = _seal(archive.infolist())
    return None


def _blocks(array: Array) -> Iterator[memoryview]:
    """The bytes of a contiguous array, in runs that stay in cache for their checksum."""
    data = array.ravel("K").view(np.uint8).data
    return (data[start : start + BLOCK_BYTES] for start in range(0, len(data), BLOCK_BYTES))


def read_archive(source: Source) -> tuple[Json, dict[str, Array]]:
    """Nothing is allocated on the file's word: every size is first held against its length."""
    if isinstance(source, str | os.PathLike):
        with open(source, "rb") as file:
            return read_archive(file)
    size = source.seek(0, os.SEEK_END)
    try:
        with zipfile.ZipFile(source) as archive:
            entries = archive.infolist()
            _check_entries(entries, size)
            document = _read_document(archive)
            if archive.comment != _seal(entries):
                raise ModelFileError("it was altered after it was saved")
            names = [name for name in archive.namelist() if name != DOCUMENT]
            return document, {name: _read_array(archive, name, size) for name in names}
    except ModelFileError:
        raise
    except ZIP_FAULTS as error:
        raise ModelFileError(f"it is cut short, damaged or no model file ({error})") from error


def _check_entries(entries: list[zipfile.ZipInfo], size: int) -> None:
    sizes = {entry.filename: entry.file_size for entry in entries}
    if DOCUMENT not in sizes:
        raise ModelFileError(f"it has no {DOCUMENT}, so it is no model file")
    if any(entry.compress_type != zipfile.ZIP_STORED for entry in entries):
        raise ModelFileError("it is compressed, so it was altered, or saved by a newer fastglm")
    placed = all(0 <= e.header_offset < size and e.file_size == e.compress_size for e in entries)
    if not placed or len(sizes) < len(entries) or sum(sizes.values()) > size:
        raise ModelFileError("it is damaged: its entries claim more than it holds")
    if not fits_in_memory(n_bytes := size + JSON_GROWTH * sizes[DOCUMENT]):
        raise ModelFileError(f"it may need {n_bytes / 1e9:,.1f} GB of memory, more than is free")


def _check_depth(text: bytes) -> None:
    """Python's parser recurses, and with a raised recursion limit it could overflow the stack."""
    plain = re.sub(rb"\\.", b"", text)
    marks = np.frombuffer(plain.translate(None, NOT_NESTING).replace(b'""', b""), np.uint8)
    is_quote = marks == ord('"')
    brackets = marks[~(np.logical_xor.accumulate(is_quote) | is_quote)]
    if np.where(np.isin(brackets, list(b"[{")), 1, -1).cumsum().max(initial=0) > MAX_DEPTH:
        raise ModelFileError(f"it is nested more than {MAX_DEPTH} deep")


def _read_document(archive: zipfile.ZipFile) -> Json:
    text = archive.read(DOCUMENT)
    _check_depth(text)
    document = json.loads(text.decode())
    if type(document) is not dict or document.pop("format", None) != FORMAT:
        raise ModelFileError("it is no fastglm model file")
    version = document.pop("version", None)
    if type(version) is not int or version < 1:
        raise ModelFileError("it is damaged: it names no version of the format")
    if version > VERSION:
        raise ModelFileError(
            f"it has format version {version}, and this fastglm reads up to {VERSION}. "
            "Upgrade fastglm"
        )
    return document


def _read_array(archive: zipfile.ZipFile, name: str, file_size: int) -> Array:
    """NumPy's own reader would evaluate the header, and allocate whatever that asks for."""
    with archive.open(name) as entry:
        magic, length = struct.unpack("<8sH", entry.read(10))
        header = NPY_HEADER.fullmatch(entry.read(min(length, 1024)).decode("latin-1"))
        if magic != NPY_MAGIC or header is None:
            raise ModelFileError(f"{name!r:.80} is no array of numbers, text or dates")
        dtype, shape = np.dtype(header[1]), tuple(map(int, re.findall(r"\d+", header[3])))
        held = archive.getinfo(name).file_size - 10 - length
        # An empty array holds nothing to back its other dimensions.
        if math.prod(shape) * dtype.itemsize != held or math.prod(filter(None, shape)) > file_size:
            raise ModelFileError(f"{name!r:.80} claims the shape {shape}, but has {held:,} bytes")
        array = np.empty(shape, dtype, "F" if header[2] == "True" else "C")
        for block in _blocks(array):
            block[:] = entry.read(len(block))
    codes, most = {"b": ("u1", 1), "U": ("<u4", 0x10FFFF)}.get(dtype.kind, (None, 0))
    if codes and array.ravel("K").view(codes).max(initial=0) > most:
        raise ModelFileError(f"{name!r:.80} holds bytes that are no values of its type")
    return array
