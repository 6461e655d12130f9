"""Tokens to numbered attributes, from CRFsuite's feature format or by templates.

Both give `starts`, `numbers` and `values`: token t has the attributes numbers[starts[t]:starts[t +
1]], -1 for an unknown one. `values` is None if all are 1.
"""

cimport cython
cimport numpy as cnp
from cpython.dict cimport PyDict_Next
from cpython.object cimport PyObject
from libc.math cimport isfinite
from libc.stdint cimport uint64_t
from libc.string cimport memcpy

from fastglm.core._arrays cimport indices_below
from fastglm.structured._vocabulary cimport (
    SPARE, Growing, Names, Text, Vocabulary, append, close_name, extend, open_name, read_text,
    room_for, write,
)

import unicodedata
from collections.abc import Mapping
from numbers import Number

import numpy as np

cnp.import_array()

cdef enum:
    WORD, LOWER, SHAPE

cdef enum:
    # Each look-up lets go of the GIL, so it should be worth that.
    NAMES_AT_ONCE = 16384
    DEEPEST = 32

FORMS = {"word": WORD, "lower": LOWER, "shape": SHAPE}


class BadToken(Exception):
    """Its arguments are the sequence, the position and what is wrong there."""


cdef inline int _end_token(Growing starts, Names names) except -1 nogil:
    (<Py_ssize_t*> extend(starts, sizeof(Py_ssize_t)))[0] = names.count
    return 0


@cython.final
@cython.auto_pickle(False)
cdef class _FeatureReader:
    cdef Names names
    cdef Growing values, prefix

    cdef inline int add(self, key, word, double value) except -1:
        """The attribute prefix + key, or prefix + key:word."""
        cdef Text first, second = Text(NULL, 0)
        read_text(key, &first)
        if word is not None:
            read_text(word, &second)
        cdef char* start = open_name(self.names, self.prefix.size + first.size + second.size)
        cdef char* end = start
        if self.prefix.size:
            end = write(end, Text(self.prefix.data, self.prefix.size))
        end = write(end, first)
        if word is not None:
            end[0] = b":"
            end = write(end + 1, second)
        if value != 1 or self.values.size:
            while self.values.size < 8 * self.names.count:
                (<double*> extend(self.values, 8))[0] = 1
            (<double*> extend(self.values, 8))[0] = value
        close_name(self.names, start, end)
        return 0

    cdef int read(self, features, int depth) except -1:
        cdef Py_ssize_t at = 0
        cdef PyObject* key
        cdef PyObject* value
        if depth > DEEPEST:
            raise ValueError(f"has dicts nested more than {DEEPEST} deep")
        if type(features) is dict:
            while PyDict_Next(features, &at, &key, &value):
                self.read_entry(<object> key, <object> value, depth)
        elif isinstance(features, (list, tuple, cnp.ndarray)):
            for name in features:
                if not isinstance(name, str):
                    raise ValueError(f"has {name!r} in a list of features, which holds only text")
                self.add(name, None, 1)
        elif isinstance(features, (set, frozenset)):
            # A set's order changes from run to run, and the attributes' numbers would follow.
            self.read(sorted(features, key=str), depth)
        elif isinstance(features, Mapping):
            self.read(dict(features), depth)
        else:
            raise ValueError(f"is {features!r}, where a dict or a list of features is due")
        return 0

    cdef inline int read_entry(self, key, value, int depth) except -1:
        cdef Text text
        cdef Py_ssize_t outer = self.prefix.size
        cdef double number
        if not isinstance(key, str):
            raise ValueError(f"has the feature name {key!r}, which is not text")
        if isinstance(value, str):
            return self.add(key, value, 1)
        if value is True or value is False:
            return self.add(key, None, value is True)
        if isinstance(value, (float, int)) or (
            not isinstance(value, (dict, list)) and isinstance(value, (Number, np.bool_))
            and not isinstance(value, (complex, np.complexfloating))
        ):
            number = value
            if not isfinite(number):
                raise ValueError(f"has {number} for the feature {key!r}; values must be finite")
            return self.add(key, None, number)
        if not isinstance(value, (dict, list, tuple, set, frozenset, Mapping)):
            raise ValueError(
                f"has {value!r:.60} for the feature {key!r}; a value is text, a number, a "
                "boolean, a dict or a list of strings"
            )
        read_text(key, &text)
        append(self.prefix, text)
        extend(self.prefix, 1)[0] = b":"
        self.read(value, depth + 1)
        self.prefix.size = outer
        return 0


def read_features(list sequences, Vocabulary vocabulary, bint learn):
    """Tokens that are lists of names or dicts, named as python-crfsuite names them."""
    cdef _FeatureReader reader = _FeatureReader()
    cdef Names names = Names(vocabulary, learn)
    cdef Growing starts = Growing()
    cdef Py_ssize_t sequence = -1, position = 0
    reader.names, reader.values, reader.prefix = names, Growing(), Growing()
    _end_token(starts, names)
    try:
        for tokens in sequences:
            sequence, position = sequence + 1, 0
            for token in tokens:
                reader.read(token, 0)
                position += 1
                _end_token(starts, names)
                if names.n_waiting >= NAMES_AT_ONCE:
                    with nogil:
                        names.look_up()
    except (ValueError, OverflowError) as error:
        raise BadToken(sequence, position, error) from error
    with nogil:
        names.look_up()
    return (
        starts.as_array(cnp.NPY_INTP, sizeof(Py_ssize_t)),
        names.numbers.as_array(cnp.NPY_INT32, 4),
        reader.values.as_array(cnp.NPY_FLOAT64, 8) if reader.values.size else None,
    )


class _Shapes(dict):
    """What stands for each character in a shape, as a table for `str.translate`."""

    def __missing__(self, int code):
        character = chr(code)
        category = unicodedata.category(character)
        if category in ("Lo", "Lm"):
            # Scripts without case say much by where they change, as from kanji to kana.
            script = unicodedata.name(character, "")[:3]
            shape = {"CJK": "H", "HIR": "h", "KAT": "k"}.get(script, "a")
        else:
            by_case = {"Lu": "X", "Lt": "X", "Ll": "x", "Nd": "d"}
            shape = "" if category[0] == "M" else by_case.get(category, character)
        self[code] = shape
        return shape


cdef object SHAPES = _Shapes()
cdef char ASCII_SHAPES[128]
for _code in range(128):
    ASCII_SHAPES[_code] = ord(SHAPES[_code])


cdef inline int _append_form(Growing out, word, int form) except -1:
    cdef Text text
    cdef Py_ssize_t i, size = 0
    cdef char* end
    cdef char letter
    read_text(word, &text)
    if text.size != len(word):
        word = unicodedata.normalize("NFC", word)
        if form == SHAPE:
            word = word.translate(SHAPES)
            word = "".join([word[i] for i in range(len(word)) if not i or word[i] != word[i - 1]])
        elif form == LOWER:
            word = word.lower()
        read_text(word, &text)
        return append(out, text)
    if form == WORD:
        return append(out, text)
    end = room_for(out, text.size)
    for i in range(text.size):
        letter = text.data[i]
        end[size] = ASCII_SHAPES[letter & 127]
        if form == LOWER:
            end[size] = letter + 32 * (end[size] == b"X")
        size += form == LOWER or size == 0 or end[size] != end[size - 1]
    out.size += size
    return 0


cdef inline Text _affix(Text text, Py_ssize_t letters) noexcept nogil:
    """The first so many characters, or the last if `letters` is negative."""
    cdef Py_ssize_t at = 0, size = min(text.size, max(letters, -letters))
    cdef Text plain = Text(text.data + (0 if letters > 0 else text.size - size), size)
    cdef uint64_t head
    memcpy(&head, plain.data, 8)
    if size <= 8 and not head & 0x8080808080808080ull:
        return plain  # ASCII, with a byte for each character
    if letters > 0:
        while at < text.size and (letters or text.data[at] & 0xc0 == 0x80):
            letters -= text.data[at] & 0xc0 != 0x80
            at += 1
        return Text(text.data, at)
    at = text.size
    while at and letters:
        at -= 1
        letters += text.data[at] & 0xc0 != 0x80
    return Text(text.data + at, text.size - at)


cdef inline char* _write_short(char* target, Text text) noexcept nogil:
    """Both buffers have spare bytes, so a short text moves in one piece of fixed size."""
    if text.size > 32:
        return write(target, text)
    memcpy(target, text.data, 32)
    return target + text.size


cdef struct Part:
    Py_ssize_t source, offset, letters


@cython.final
@cython.auto_pickle(False)
cdef class Templates:
    """Each is a name and its parts: (column, form, offset, letters of an affix or 0)."""

    cdef Growing parts, labels
    cdef object ends
    cdef list sources
    cdef Py_ssize_t n_templates, n_columns, n_sources

    def __cinit__(self, templates):
        cdef Text text
        cdef Part* part
        self.parts, self.labels, self.sources = Growing(), Growing(), []
        append(self.labels, Text(b"<s></s>", 7))
        ends = [self.labels.size, 0]
        for name, parts in templates:
            label = f"{name}:" if parts else f"{name}"
            read_text(label, &text)
            append(self.labels, text)
            for column, form, offset, letters in parts:
                if column < 0 or abs(offset) > 2**31:
                    raise ValueError(f"template {name!r} reads outside any token")
                if (column, form) not in self.sources:
                    self.sources.append((column, form))
                part = <Part*> extend(self.parts, sizeof(Part))
                part[0] = Part(self.sources.index((column, form)), offset, letters)
                self.n_columns = max(self.n_columns, column + 1)
            ends += [self.labels.size, self.parts.size // sizeof(Part)]
        self.ends, self.n_templates = np.array(ends, np.intp), len(ends) // 2 - 1
        self.n_sources = len(self.sources)
        room_for(self.labels, SPARE)

    def read(self, list sequences, Vocabulary vocabulary, bint learn, bint in_rows):
        """Tokens that are strings, or else rows of strings whose first is the word."""
        cdef Names names = Names(vocabulary, learn)
        cdef Growing starts = Growing(), text = Growing(), bounds = Growing(), lengths = Growing()
        cdef Py_ssize_t sequence = 0, position = 0, count = 0, n_sequences = len(sequences)
        cdef const Py_ssize_t* ends = indices_below(self.ends, 2**62)
        _end_token(starts, names)
        (<Py_ssize_t*> extend(bounds, sizeof(Py_ssize_t)))[0] = 0
        try:
            for sequence, tokens in enumerate(sequences):
                position = 0
                for token in tokens:
                    self._append_forms(token, in_rows, text, bounds)
                    position += 1
                (<Py_ssize_t*> extend(lengths, sizeof(Py_ssize_t)))[0] = position
                count += position
                if count * self.n_templates >= 4 * NAMES_AT_ONCE or sequence + 1 >= n_sequences:
                    room_for(text, SPARE)
                    with nogil:
                        self._apply(ends, text.data, bounds, lengths, names, starts)
                    text.size = lengths.size = count = 0
                    bounds.size = sizeof(Py_ssize_t)
        except ValueError as error:
            raise BadToken(sequence, position, error) from error
        return (
            starts.as_array(cnp.NPY_INTP, sizeof(Py_ssize_t)),
            names.numbers.as_array(cnp.NPY_INT32, 4),
            None,
        )

    cdef inline int _append_forms(
        self, token, bint is_row, Growing text, Growing bounds
    ) except -1:
        cdef Py_ssize_t column
        cdef bint is_text = isinstance(token, str)
        if is_text == is_row or not (is_text or isinstance(token, (tuple, list, cnp.ndarray))):
            due = "a row of strings" if is_row else "a string"
            raise ValueError(f"is {token!r:.60}, where {due} is due")
        if (len(token) if is_row else 1) < self.n_columns:
            raise ValueError(f"is {token!r:.60}, but features= reads {self.n_columns} columns")
        for source in self.sources:
            column = (<tuple> source)[0]
            word = token[column] if is_row else token
            if not isinstance(word, str):
                raise ValueError(f"has {word!r:.60} in column {column}, where a string is due")
            _append_form(text, word, (<tuple> source)[1])
            (<Py_ssize_t*> extend(bounds, sizeof(Py_ssize_t)))[0] = text.size
        return 0

    cdef int _apply(
        self, const Py_ssize_t* ends, const char* text, Growing bounds, Growing lengths,
        Names names, Growing starts,
    ) except -1 nogil:
        cdef const Py_ssize_t* first = <const Py_ssize_t*> bounds.data
        cdef const Py_ssize_t* bound
        cdef const Py_ssize_t* end
        cdef Py_ssize_t i, t, k, j, length, most, n_sources = self.n_sources
        cdef Part part
        cdef Text piece
        cdef const char* labels = self.labels.data
        cdef const Part* parts = <Part*> self.parts.data
        cdef char* start
        cdef char* cursor
        # name = template ":" part "|" part ...
        for i in range(lengths.size // <Py_ssize_t> sizeof(Py_ssize_t)):
            length = (<Py_ssize_t*> lengths.data)[i]
            most = 4
            for j in range(length * n_sources):
                most = max(most, first[j + 1] - first[j])
            for t in range(length):
                for k in range(self.n_templates):
                    end = ends + 2 * k
                    start = open_name(names, end[2] - end[0] + (end[3] - end[1]) * (most + 1))
                    cursor = _write_short(start, Text(labels + end[0], end[2] - end[0]))
                    for j in range(end[1], end[3]):
                        part = parts[j]
                        if 0 <= t + part.offset < length:
                            bound = first + (t + part.offset) * n_sources + part.source
                            piece = Text(text + bound[0], bound[1] - bound[0])
                            piece = _affix(piece, part.letters) if part.letters else piece
                        else:
                            piece = Text(labels, 3) if part.offset < 0 else Text(labels + 3, 4)
                        cursor[0] = b"|"
                        cursor = _write_short(cursor + (j > end[1]), piece)
                    close_name(names, start, cursor)
                _end_token(starts, names)
                if names.n_waiting >= 512:
                    names.look_up()
            first += length * n_sources
        return names.look_up()
