"""A session's model: what it is made of, and its executables, which come from the cache."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from contextvars import Context
from pathlib import Path
from typing import Any, NoReturn

from relayvm import vm
from relayvm.errors import InputError
from relayvm.session import fingerprints
from relayvm.session.cache import cached
from relayvm.session.description import Description
from relayvm.session.overrides import added_initializers


class Model:
    def __init__(self, source: str | os.PathLike[str] | bytes, sess_options: Any) -> None:
        self._content: bytes | None = None
        self._path: Path | None = None
        if isinstance(source, bytes | bytearray | memoryview):
            self._content = bytes(source)
            self._digest = fingerprints.of_bytes(self._content)
        elif isinstance(source, str | os.PathLike):
            self._path = Path(source).absolute()
            if self._path.is_dir():
                raise InputError(f"{source} is a folder; give the path of an ONNX file")
            self._digest = fingerprints.of_file(source)
        else:
            raise InputError(
                f"a session takes an ONNX model's path or bytes, not a {type(source).__name__}; "
                "for a ModelProto, pass model.SerializeToString()"
            )
        self._key = fingerprints.of_relayvm(), self._digest
        self.description = cached(self._key, self._describe, Description.decode)
        self._data_digests = self._digest_data()
        self._added = added_initializers(sess_options, self.description)
        self._added_digests = {name: fingerprints.of_array(x) for name, x in self._added.items()}
        if self.description.unranked:  # Its first run compiles it, when the file may be gone.
            self._content = self._read()

    def executable(
        self, shapes: Mapping[str, Sequence[int | str | None]], options: Mapping[str, Any]
    ) -> vm.Executable:
        """`shapes` are for `import_model`, and `options` for `vm.compile`."""

        def build() -> list[memoryview]:
            from relayvm.session.building import compile_model

            # The caller's PassContext is no part of the key, so it must not count.
            image = Context().run(
                compile_model, self._read, self._path, self._added, shapes, options
            )
            if self._digest_data() != self._data_digests:
                self._refuse_change()
            return image

        model = self._key, self._data_digests, self._added_digests
        return cached((model, fingerprints.of_processor(), shapes, options), build, vm.load)

    def _describe(self) -> list[bytes]:
        from relayvm.session.building import describe

        return [describe(self._read(), self._path).encode()]

    def _read(self) -> bytes:
        if self._content is not None:
            return self._content
        assert self._path
        content = self._path.read_bytes()
        return content if fingerprints.of_bytes(content) == self._digest else self._refuse_change()

    def _digest_data(self) -> dict[str, str]:
        """The importer knows best how to report a file that is missing."""
        digests = {}
        for name in self.description.data_files:
            if self._path and (path := self._path.parent / name).is_file():
                with suppress(OSError):
                    digests[name] = fingerprints.of_file(path)
        return digests

    def _refuse_change(self) -> NoReturn:
        raise InputError(
            f"{self._path} or its data has changed since the session read it; make a new session"
        )
