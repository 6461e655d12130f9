"""Compile each Cython module once, then its C once per vector instruction set."""

import os
import platform
import shutil
import sys
import sysconfig
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import PlatformError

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
# The first picks the build, so it must run on any processor. The second does no arithmetic.
BASELINE_ONLY = ("fastglm.core._cpu", "fastglm.backends._turns")


class BuildWithVectorTypes(build_ext):
    """MSVC lacks the vector types of core/vector.h, so clang-cl takes its place."""

    def build_extensions(self) -> None:
        if self.compiler.compiler_type == "msvc":
            self.compiler.initialize()
            self.compiler.cc = clang_cl(self.compiler.cc)
            for module in self.extensions:
                module.extra_compile_args = [f"/clang:{flag}" for flag in module.extra_compile_args]
        super().build_extensions()


def clang_cl(msvc: str) -> str:
    """On the PATH, or else the one that Visual Studio keeps near its own compiler."""
    bundled = [str(folder / "Llvm/x64/bin") for folder in Path(msvc).parents]
    found = shutil.which("clang-cl", path=os.pathsep.join([*os.get_exec_path(), *bundled]))
    if found is None:
        raise PlatformError(
            "fastglm needs clang-cl on Windows. Add 'C++ Clang Compiler for Windows' in the "
            "Visual Studio Installer, or put LLVM's bin folder on the PATH."
        )
    return found


def targets_x86_64() -> bool:
    if sys.platform == "darwin":
        # A universal Python would compile for both processors, and one refuses the other's flags.
        architectures = os.environ.setdefault("ARCHFLAGS", f"-arch {platform.machine()}")
        return architectures.split() == ["-arch", "x86_64"]
    return sysconfig.get_platform().endswith(("x86_64", "amd64"))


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
    # A copy of the source in a folder of its own keeps this build's object files apart.
    generated = Path(module.sources[0])
    folder = generated.with_name(f"_{level}")
    folder.mkdir(exist_ok=True)
    source = shutil.copy2(generated, folder)
    return extension(f"{package}._{level}.{name}", source, VECTOR_BUILDS[level], module.depends)


def extensions() -> list[Extension]:
    levels = VECTOR_BUILDS if targets_x86_64() else {}
    baseline = cythonize(
        [
            extension(".".join(path.with_suffix("").parts), path, [], ["fastglm/core/vector.h"])
            for path in sorted(Path("fastglm").rglob("*.pyx"))
        ],
        build_dir="build/cython",
        compiler_directives=DIRECTIVES,
        nthreads=os.cpu_count(),
    )
    return baseline + [
        vector_build(module, level)
        for module in baseline
        if module.name not in BASELINE_ONLY
        for level in levels
    ]


# Cython's worker processes import this file.
if __name__ == "__main__":
    setup(
        ext_modules=extensions(),
        cmdclass={"build_ext": BuildWithVectorTypes},
        options={"build_ext": {"parallel": os.cpu_count()}},
    )
