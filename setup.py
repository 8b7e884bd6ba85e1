"""Builds the extension, with the kernels embedded. The metadata is in pyproject.toml."""

import os
import runpy
import shlex
import sys
import sysconfig
from glob import glob
from pathlib import Path

import numpy as np
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

UNIX_FLAGS = ["-std=gnu11", "-O2", "-g0", "-fvisibility=hidden", "-pthread"]
# One wheel serves CPython 3.10 and later. Free-threaded builds have no stable ABI.
IS_STABLE = not sysconfig.get_config_var("Py_GIL_DISABLED")


class BuildWithKernels(build_ext):
    def build_extension(self, ext: Extension) -> None:
        embedded = Path(self.build_temp, "embedded_kernels.c")
        runpy.run_path("kernels/embed.py")["embed"](embedded)
        if self.compiler.compiler_type == "msvc":
            ext.extra_compile_args = ["/std:c11", "/experimental:c11atomics"]
        else:
            # The user's own flags come last, so that they win.
            ext.extra_compile_args = [*UNIX_FLAGS, *shlex.split(os.environ.get("CFLAGS", ""))]
            ext.extra_link_args = ["-pthread"]
            ext.libraries = ["dl", "m"] if sys.platform == "linux" else []
        # An earlier build's file for one version of Python would be imported in place of this one.
        for stale in Path(self.get_ext_fullpath(ext.name)).parent.glob("_core.cp*"):
            stale.unlink()
        sources, ext.sources = ext.sources, [*ext.sources, str(embedded)]
        super().build_extension(ext)
        ext.sources = sources


core = Extension(
    "clgemm._core",
    sources=sorted(glob("csrc/**/*.c", recursive=True)),
    depends=sorted(
        glob("csrc/**/*.h", recursive=True) + glob("kernels/**/*.cl", recursive=True) + glob("kernels/*/*.h")
    ),
    include_dirs=["csrc/include", "csrc", "kernels", np.get_include()],
    define_macros=[("Py_LIMITED_API", "0x030A0000")] if IS_STABLE else [],
    py_limited_api=IS_STABLE,
)

setup(
    # Here, rather than in pyproject.toml, so that a system's setuptools older than 77 still builds.
    license_expression="Apache-2.0",
    license="Apache-2.0",
    ext_modules=[core],
    cmdclass={"build_ext": BuildWithKernels},
    options={"bdist_wheel": {"py_limited_api": "cp310"}} if IS_STABLE else {},
)
