"""Builds the native core twice over: as a Python extension, and as a library for C hosts."""

import sys
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

sys.path.insert(0, str(Path(__file__).resolve().parent))
# Any installed package called tools would hide tools.c_library.
sys.path.insert(0, str(Path(__file__).resolve().parent / "tools"))
from c_library import COMPILE_FLAGS, LIBRARY, LINK_FLAGS, SYSTEM_LIBRARIES, generate

NATIVE = Path("relayvm/vm/_native")

CORE = Extension(
    "relayvm.vm._native.core",
    sources=[str(NATIVE / "core.pyx")],
    depends=sorted(str(path) for kind in ("*.pxi", "*.h") for path in NATIVE.rglob(kind)),
    include_dirs=[str(NATIVE), numpy.get_include()],
    define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION")],
    libraries=SYSTEM_LIBRARIES,
    extra_compile_args=COMPILE_FLAGS,
)


class BuildCore(build_ext):
    def build_extension(self, extension: Extension) -> None:
        generated = Path(self.build_temp, "generated")
        generate(generated)
        [translated] = cythonize(
            extension, include_path=[str(generated)], build_dir=str(generated), force=True
        )
        extension.sources = translated.sources
        # Some Pythons add their own folder, which neither file needs, and a wheel would carry off.
        self.compiler.linker_so = [x for x in self.compiler.linker_so if "-rpath" not in x]
        super().build_extension(extension)
        if sys.platform == "linux":
            self.link_library(extension)

    def link_library(self, extension: Extension) -> None:
        self.compiler.link_shared_object(
            self.compiler.object_filenames(extension.sources, output_dir=self.build_temp),
            str(Path(self.build_lib, NATIVE, LIBRARY)),
            libraries=extension.libraries,
            extra_postargs=LINK_FLAGS,
        )

    def copy_extensions_to_source(self) -> None:
        # Unlinking first leaves a process that has the earlier build mapped undisturbed.
        for earlier in NATIVE.glob("*.so"):
            earlier.unlink()
        super().copy_extensions_to_source()
        if sys.platform == "linux":
            self.copy_file(str(Path(self.build_lib, NATIVE, LIBRARY)), str(NATIVE / LIBRARY))


setup(ext_modules=[CORE], cmdclass={"build_ext": BuildCore})
