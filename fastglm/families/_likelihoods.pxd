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


cdef struct Parameters:
    Link link
    double shape  # the Tweedie power or the negative binomial's dispersion
    bint observed  # observed curvature, else expected
    bint labels  # y holds one class number for each row


# Returns the weighted sum of half the unit deviance.
ctypedef double (*Loss)(const Rows* rows, const Parameters* parameters) noexcept nogil


cdef class Likelihood:
    cdef Loss loss
    cdef Parameters parameters
    cdef tuple arguments
    cdef readonly Py_ssize_t predictors, y_width
    cdef readonly bint coupled, exact_curvature

    cdef void to_means(self, const Rows* rows, double* complement) noexcept nogil
