/* The vector primitives that Cython cannot express. Arithmetic uses the compiler's operators. */
#ifndef FASTGLM_VECTOR_H
#define FASTGLM_VECTOR_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if defined(__AVX512F__)
#include <immintrin.h>
#define LANES 8
#elif defined(__AVX2__)
#include <immintrin.h>
#define LANES 4
#else
#define LANES 2
#endif

#define PRIMITIVE static inline __attribute__((always_inline))

typedef double vec __attribute__((vector_size(8 * LANES)));
typedef uint64_t vec_bits __attribute__((vector_size(8 * LANES)));
typedef double vec_in_memory __attribute__((vector_size(8 * LANES), aligned(8)));

PRIMITIVE vec load(const double *from) { return *(const vec_in_memory *)from; }
PRIMITIVE void store(double *to, vec x) { *(vec_in_memory *)to = x; }
PRIMITIVE vec splat(double x) { return x - (vec){0}; }
PRIMITIVE void prefetch(const void *address) { __builtin_prefetch(address, 0, 2); }

/* a < b ? yes : no, in each lane. A NaN in a or b gives no. */
PRIMITIVE vec if_less(vec a, vec b, vec yes, vec no) {
#if LANES == 8
    return _mm512_mask_blend_pd(_mm512_cmp_pd_mask(a, b, _CMP_LT_OQ), no, yes);
#else
    vec_bits less = (vec_bits)(a < b);
    return (vec)((less & (vec_bits)yes) | (~less & (vec_bits)no));
#endif
}

/* a > b ? a : b in one instruction. A NaN in either gives b. */
PRIMITIVE vec larger(vec a, vec b) {
#if LANES == 8
    return _mm512_max_pd(a, b);
#elif LANES == 4
    return _mm256_max_pd(a, b);
#else
    return if_less(b, a, a, b);
#endif
}

PRIMITIVE double lane_max(vec x) {
#if LANES == 8
    return _mm512_reduce_max_pd(x);
#else
    double most = x[0];
    for (int lane = 1; lane < LANES; lane++) most = x[lane] > most ? x[lane] : most;
    return most;
#endif
}

/* The low 12 bits of each lane, moved into the sign and exponent. */
PRIMITIVE vec low_bits_as_exponent(vec x) { return (vec)((vec_bits)x << 52); }

/* x = mantissa * 2^exponent with the mantissa in [1, 2), for positive normal x. */
PRIMITIVE vec mantissa_of(vec x) {
    return (vec)(((vec_bits)x & 0x000fffffffffffffULL) | 0x3ff0000000000000ULL);
}
PRIMITIVE vec exponent_of(vec x) {
    return (vec)(((vec_bits)x >> 52) | 0x4330000000000000ULL) - (0x1p52 + 1023);
}

/* load_first and store_first touch only the first `count` lanes, 0 <= count <= LANES. */
#if LANES == 8
PRIMITIVE vec load_first(const double *from, ptrdiff_t count) {
    return _mm512_maskz_loadu_pd((1u << count) - 1, from);
}
PRIMITIVE void store_first(double *to, vec x, ptrdiff_t count) {
    _mm512_mask_storeu_pd(to, (1u << count) - 1, x);
}
PRIMITIVE double lane_sum(vec x) { return _mm512_reduce_add_pd(x); }
#elif LANES == 4
PRIMITIVE __m256i first_lanes(ptrdiff_t count) {
    return _mm256_cmpgt_epi64(_mm256_set1_epi64x(count), _mm256_setr_epi64x(0, 1, 2, 3));
}
PRIMITIVE vec load_first(const double *from, ptrdiff_t count) {
    return _mm256_maskload_pd(from, first_lanes(count));
}
PRIMITIVE void store_first(double *to, vec x, ptrdiff_t count) {
    _mm256_maskstore_pd(to, first_lanes(count), x);
}
PRIMITIVE double lane_sum(vec x) { return (x[0] + x[2]) + (x[1] + x[3]); }
#else
PRIMITIVE vec load_first(const double *from, ptrdiff_t count) {
    return (vec){count > 0 ? from[0] : 0, count > 1 ? from[1] : 0};
}
PRIMITIVE void store_first(double *to, vec x, ptrdiff_t count) {
    if (count > 0) to[0] = x[0];
    if (count > 1) to[1] = x[1];
}
PRIMITIVE double lane_sum(vec x) { return x[0] + x[1]; }
#endif

/* The sum of up to 16 values, with no branch on their count in the wider builds. */
PRIMITIVE double sum_of_few(const double *from, ptrdiff_t count) {
#if LANES == 8
    unsigned mask = (1u << count) - 1;
    return lane_sum(_mm512_maskz_loadu_pd(mask, from) + _mm512_maskz_loadu_pd(mask >> 8, from + 8));
#elif LANES == 4
    return lane_sum((load_first(from, count) + load_first(from + 4, count - 4)) +
                    (load_first(from + 8, count - 8) + load_first(from + 12, count - 12)));
#else
    double total = 0;
    for (ptrdiff_t t = 0; t < count; t++) total += from[t];
    return total;
#endif
}

/* Rows of LANES doubles, each from its own address and less `shift`, to columns `step` apart. */
PRIMITIVE void transpose_less(
    const double *const *rows, ptrdiff_t at, vec shift, double *to, ptrdiff_t step
) {
    vec x[LANES];
    for (int i = 0; i < LANES; i++) x[i] = load(rows[i] + at) - shift;
    /* Each round interleaves the first half of the vectors with the second. */
    for (int round = 1; round < LANES; round *= 2) {
        vec mixed[LANES];
        for (int i = 0; i < LANES / 2; i++) {
            vec a = x[i], b = x[i + LANES / 2];
#if LANES == 8
            mixed[2 * i] = (vec){a[0], b[0], a[1], b[1], a[2], b[2], a[3], b[3]};
            mixed[2 * i + 1] = (vec){a[4], b[4], a[5], b[5], a[6], b[6], a[7], b[7]};
#elif LANES == 4
            mixed[2 * i] = (vec){a[0], b[0], a[1], b[1]};
            mixed[2 * i + 1] = (vec){a[2], b[2], a[3], b[3]};
#else
            mixed[2 * i] = (vec){a[0], b[0]};
            mixed[2 * i + 1] = (vec){a[1], b[1]};
#endif
        }
        for (int i = 0; i < LANES; i++) x[i] = mixed[i];
    }
    for (int i = 0; i < LANES; i++) store(to + i * step, x[i]);
}

PRIMITIVE void transpose(const double *const *rows, ptrdiff_t at, double *to, ptrdiff_t step) {
    transpose_less(rows, at, splat(0), to, step);
}

/* Twice as many lanes of float32, for screening. */
typedef float fvec __attribute__((vector_size(8 * LANES)));
typedef int32_t fvec_bits __attribute__((vector_size(8 * LANES)));
typedef float fvec_in_memory __attribute__((vector_size(8 * LANES), aligned(4)));

PRIMITIVE fvec fload(const float *from) { return *(const fvec_in_memory *)from; }
PRIMITIVE void fstore(float *to, fvec x) { *(fvec_in_memory *)to = x; }
PRIMITIVE fvec fsplat(float x) { return x - (fvec){0}; }
PRIMITIVE fvec fif_less(fvec a, fvec b, fvec yes, fvec no) {
#if LANES == 8
    return _mm512_mask_blend_ps(_mm512_cmp_ps_mask(a, b, _CMP_LT_OQ), no, yes);
#else
    fvec_bits less = a < b;
    return (fvec)((less & (fvec_bits)yes) | (~less & (fvec_bits)no));
#endif
}

#endif
