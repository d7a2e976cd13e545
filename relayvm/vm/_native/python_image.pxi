# The loader, as Python sees it.


cdef object exception_for(RelayvmError* error, path=None):
    message = (<bytes>error.message).decode(errors="replace")
    if error.status == RELAYVM_SYSTEM_ERROR:
        return OSError(error.system_code, message, path)
    if error.status == RELAYVM_FORMAT_ERROR:
        return FormatError(message if path is None else f"{path}: {message}")
    return (InputError if error.status == RELAYVM_INPUT_ERROR else ExecutionError)(message)


@cython.final
cdef class Image:
    """A loaded and verified image, from a path or from bytes. Its buffer is the image."""

    cdef Executable* exe

    def __cinit__(self, source, bint verify):
        cdef RelayvmError error
        cdef const unsigned char[::1] content
        cdef const char* path
        if isinstance(source, str):
            encoded = os.fsencode(source)
            if b"\0" in encoded:
                raise InputError(f"the path {source!r} holds a null character")
            path = encoded
            with nogil:
                self.exe = load_file(path, verify, &error)
        else:
            content = source
            data = &content[0] if content.shape[0] else NULL
            with nogil:
                self.exe = load_bytes(data, content.shape[0], verify, &error)
        if self.exe == NULL:
            raise exception_for(&error, source if isinstance(source, str) else None)

    def __dealloc__(self):
        free_executable(self.exe)

    def __getbuffer__(self, Py_buffer* buffer, int flags):
        PyBuffer_FillInfo(buffer, self, self.exe.image, self.exe.image_size, True, flags)

    @property
    def variant(self):
        """The index of the variant that this processor runs."""
        return self.exe.variant


def checksum(bytes data, uint32_t start=0):
    """The CRC-32 that the loader uses."""
    return extend_checksum(start, <const char*>data, len(data))


def cgroup_quota(membership, root):
    """How many processors the control groups under `root` allow, or None for any number."""
    quota = processor_quota(os.fsencode(membership), os.fsencode(root))
    return None if quota == INT64_MAX else quota


def memory_statistics():
    """The process's bytes in use and in the depot, and how often the depot has called malloc."""
    return {"lent": depot.lent, "cached": depot.cached, "mallocs": depot.mallocs}
