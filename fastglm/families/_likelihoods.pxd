from fastglm.families._links cimport Link


cdef struct Rows:
    # A tile of rows. Arrays are (predictors, step); `count` is a whole number of vectors, and
    # the rows that pad it have weight 0.
    Py_ssize_t count
    Py_ssize_t predictors
    Py_ssize_t step
    double* eta
    double* y
    double* weights  # one for each row
    # Results, times the weight: d loss / d eta[c], d^2 loss / d eta[c]^2, and for coupled
    # predictors u such that d^2 loss / d eta[a] d eta[b] = -u[a] u[b] / weight.
    double* gradient
    double* curvature
    double* coupling


cpdef enum:
    # For ordered classes, `coupling` has these planes: the loss's derivatives in the thresholds
    # above and below a row's class, in each of them and eta, and in both of them.
    UPPER = 0
    LOWER = 1
    UPPER_ETA = 2
    LOWER_ETA = 3
    UPPER_LOWER = 4
    N_SIDES = 5


cdef struct Parameters:
    Link link
    double shape  # the Tweedie power or the negative binomial's dispersion
    bint observed  # observed curvature, else expected
    bint labels  # y holds one class number for each row
    # Ordered class c lies between edges[c] and edges[c + 1]; the first and last are infinite.
    Py_ssize_t n_classes
    const double* edges


# Returns the weighted sum of half the unit deviance.
ctypedef double (*Loss)(const Rows* rows, const Parameters* parameters) noexcept nogil


cdef class Likelihood:
    cdef Loss loss
    cdef Parameters parameters
    cdef tuple arguments
    cdef readonly Py_ssize_t predictors, y_width
    # Ordered classes have a first threshold of 0, and these many free ones above it.
    cdef readonly Py_ssize_t n_cuts
    cdef readonly bint coupled, ordered, exact_curvature

    cdef void to_means(self, const Rows* rows, double* complement) noexcept nogil
    cdef Parameters with_cuts(self, const double* cuts, double* edges) noexcept nogil


cdef inline Py_ssize_t class_of(double y, Py_ssize_t n_classes) noexcept nogil:
    """A class number that is safe as an index, whatever y holds."""
    return min(<size_t> <Py_ssize_t> y, <size_t> (n_classes - 1))
