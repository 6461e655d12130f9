"""Compile each Cython module once, then its C once per vector instruction set."""

import os
import platform
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup

FLAGS = ["-O3", "-g0", "-fno-wrapv", "-funroll-loops", "-fno-math-errno", "-ffp-contract=fast"]
VECTOR_BUILDS = {
    "v3": ["-march=x86-64-v3"],
    "v4": ["-march=x86-64-v4", "-mprefer-vector-width=512"],
}
MACROS = [
    ("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION"),
    # Register blocks get their sizes from constant arguments, so inlining is not optional.
    ("CYTHON_INLINE", "inline __attribute__((always_inline))"),
]
DIRECTIVES = {"language_level": 3, "boundscheck": False, "wraparound": False, "cdivision": True}
# This module picks the build, so it must run on any processor.
BASELINE_ONLY = "fastglm.core._cpu"


def extension(name: str, source: Path | str, flags: list[str], depends: list[str]) -> Extension:
    return Extension(
        name,
        [str(source)],
        include_dirs=[numpy.get_include(), "fastglm/core"],
        define_macros=MACROS,
        extra_compile_args=FLAGS + flags,
        depends=depends,
    )


def vector_build(module: Extension, level: str) -> Extension:
    """The same module in a folder named after the level, where `core.simd` finds it."""
    package, _, name = module.name.rpartition(".")
    Path(*package.split("."), f"_{level}").mkdir(exist_ok=True)
    # A source file of its own gives this build an object file of its own.
    generated = Path(module.sources[0])
    source = generated.with_suffix(f".{level}.c")
    if not source.exists():
        source.write_text(f'#include "{generated.name}"\n')
    depends = [*module.depends, str(generated)]
    return extension(f"{package}._{level}.{name}", source, VECTOR_BUILDS[level], depends)


baseline = cythonize(
    [
        extension(".".join(path.with_suffix("").parts), path, [], ["fastglm/core/vector.h"])
        for path in sorted(Path("fastglm").rglob("*.pyx"))
    ],
    build_dir="build/cython",
    compiler_directives=DIRECTIVES,
)
levels = VECTOR_BUILDS if platform.machine() in ("x86_64", "AMD64") else {}
tuned = [
    vector_build(module, level)
    for module in baseline
    if module.name != BASELINE_ONLY
    for level in levels
]
setup(ext_modules=baseline + tuned, options={"build_ext": {"parallel": os.cpu_count()}})
