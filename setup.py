"""Builds the extension, with the kernels embedded. The metadata is in pyproject.toml."""

import runpy
from glob import glob
from pathlib import Path

import numpy as np
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext


class BuildWithKernels(build_ext):
    def build_extension(self, ext: Extension) -> None:
        embedded = Path(self.build_temp, "embedded_kernels.c")
        runpy.run_path("kernels/embed.py")["embed"](embedded)
        sources, ext.sources = ext.sources, [*ext.sources, str(embedded)]
        super().build_extension(ext)
        ext.sources = sources


core = Extension(
    "clgemm._core",
    sources=sorted(glob("csrc/*/*.c")),
    depends=sorted(glob("csrc/**/*.h", recursive=True) + glob("kernels/*/*.cl") + glob("kernels/*/*.h")),
    include_dirs=["csrc/include", "csrc", "kernels", np.get_include()],
    extra_compile_args=["-std=gnu11", "-O2", "-g0", "-fvisibility=hidden", "-pthread"],
    extra_link_args=["-pthread"],
    libraries=["dl", "m"],
)

setup(ext_modules=[core], cmdclass={"build_ext": BuildWithKernels})
