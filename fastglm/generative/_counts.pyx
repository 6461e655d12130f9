"""From naive Bayes's counts to the tables that score rows, in one pass."""

cimport numpy as cnp

from fastglm.backends._turns cimport give_turn, take_turn
from fastglm.core._arrays cimport data_of, doubles, writable_doubles, zeros
from fastglm.core._vector cimport (
    LANES, at_least, lane_sum, load_first, log, splat, store, store_first, vec,
)

cnp.import_array()


def fill_share_logs(counts, totals, double alpha, logs, table, Py_ssize_t start, Py_ssize_t stop):
    """For these columns, set `logs` to log((counts + alpha) / totals), and `table` to that turned.

    The first two are (classes, columns), with a total for each class.
    """
    cdef Py_ssize_t c, i, lanes, k = len(counts), d = counts.shape[1]
    if not 0 <= start <= stop <= d:
        raise IndexError(f"columns {start}..{stop} lie outside the counts")
    cdef const double* count = doubles(counts, k * d)
    cdef const double* total = doubles(totals, k)
    cdef double* by_class = writable_doubles(logs, k * d)
    cdef double* by_column = writable_doubles(table, k * d)
    cdef double found[LANES]
    cdef vec n
    with nogil:
        give_turn()
        while start < stop:
            lanes = min(LANES, stop - start)
            for c in range(k):
                n = log((load_first(count + c * d + start, lanes) + alpha) * (1 / total[c]))
                store_first(by_class + c * d + start, n, lanes)
                store(found, n)
                for i in range(lanes):
                    by_column[(start + i) * k + c] = found[i]
            start += lanes
        take_turn()


def fill_binary_logs(counts, totals, double alpha, logs, odds, Py_ssize_t start, Py_ssize_t stop):
    """For these columns, with p = (counts + alpha) / (totals + 2 alpha), set `logs` to log p.

    Those are (classes, columns), though `totals` may have one column. `odds` is (columns, classes),
    and gets log p - log(1 - p). Returns each class's sum of log(1 - p).
    """
    cdef Py_ssize_t c, i, lanes, k = len(counts), d = counts.shape[1]
    if not 0 <= start <= stop <= d:
        raise IndexError(f"columns {start}..{stop} lie outside the counts")
    cdef bint has_gaps = totals.shape[1] > 1
    cdef const double* count = doubles(counts, k * d)
    cdef const double* total = doubles(totals, k * d if has_gaps else k)
    cdef double* by_class = writable_doubles(logs, k * d)
    cdef double* slope = writable_doubles(odds, k * d)
    cdef cnp.ndarray sums = zeros(k)
    cdef double* intercept = data_of(sums)
    cdef double ons[LANES]
    cdef double offs[LANES]
    cdef vec n, whole, share, on
    with nogil:
        give_turn()
        while start < stop:
            lanes = min(LANES, stop - start)
            for c in range(k):
                n = load_first(count + c * d + start, lanes)
                whole = load_first(total + c * d + start, lanes) if has_gaps else splat(total[c])
                share = splat(1) / (whole + 2 * alpha)
                on = log((n + alpha) * share)
                store_first(by_class + c * d + start, on, lanes)
                store(ons, on)
                store(offs, log(at_least(whole + alpha - n, splat(alpha)) * share))
                intercept[c] += lane_sum(load_first(offs, lanes))
                for i in range(lanes):
                    slope[(start + i) * k + c] = ons[i] - offs[i]
            start += lanes
        take_turn()
    return sums
