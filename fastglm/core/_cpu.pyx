"""What the processor can run."""

cdef extern from *:
    """
    #if defined(__x86_64__)
    #include <cpuid.h>
    #define HAS(word, bits) (((word) & (bits)) == (bits))

    /* __builtin_cpu_supports would need a runtime library that clang-cl does not link. */
    static int vector_levels(void) {
        unsigned a, b, c, d, saved;
        if (!__get_cpuid(1, &a, &b, &c, &d) || !HAS(c, bit_OSXSAVE | bit_FMA | bit_MOVBE)) return 0;
        if (!__get_cpuid_count(7, 0, &a, &b, &c, &d)) return 0;
        /* The system must also save the registers: 0x06 are those of AVX, 0xe0 of AVX-512. */
        __asm__ volatile("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
        if (!HAS(saved, 0x06) || !HAS(b, bit_AVX2 | bit_BMI | bit_BMI2)) return 0;
        unsigned wide = bit_AVX512F | bit_AVX512BW | bit_AVX512CD | bit_AVX512DQ | bit_AVX512VL;
        return HAS(saved, 0xe0) && HAS(b, wide) ? 2 : 1;
    }
    #else
    static int vector_levels(void) { return 0; }
    #endif
    """
    int vector_levels()


def supported_levels():
    """The vector builds that this processor runs, slowest first."""
    return ["baseline", "v3", "v4"][:1 + vector_levels()]
