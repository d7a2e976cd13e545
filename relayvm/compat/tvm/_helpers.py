"""The conveniences that TVM's tutorials use."""

from __future__ import annotations

import os
import tempfile
import urllib.request
from pathlib import Path
from typing import Any

import numpy as np

from relayvm._files import replace_file


class TempDirectory:
    """A folder that lasts as long as this object."""

    def __init__(self) -> None:
        self._folder = tempfile.TemporaryDirectory()
        self.temp_dir, self.path = self._folder.name, Path(self._folder.name)
        self.remove = self._folder.cleanup

    def relpath(self, name: str) -> str:
        return str(self.path / name)

    def __truediv__(self, name: str) -> Path:
        return self.path / name

    def listdir(self) -> list[str]:
        return os.listdir(self.path)


def download(url: str, path: str | Path, overwrite: bool = False) -> None:
    if overwrite or not os.path.exists(path):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        with urllib.request.urlopen(url) as response:
            replace_file(path, response.read())


def download_testdata(
    url: str, relpath: str, module: str | list[str] | None = None, overwrite: bool = False
) -> str:
    """The path of the file in TVM's cache, to which it is downloaded if need be."""
    root = os.environ.get("TEST_DATA_ROOT_PATH", "~/.tvm_test_data")
    path = Path(root, *([module] if isinstance(module, str) else module or []), relpath)
    download(url, path.expanduser(), overwrite)
    return str(path.expanduser())


def assert_allclose(actual: Any, desired: Any, rtol: float = 1e-7, atol: float = 1e-7) -> None:
    np.testing.assert_equal(np.shape(actual), np.shape(desired))
    np.testing.assert_allclose(np.asarray(actual), np.asarray(desired), rtol, atol)
