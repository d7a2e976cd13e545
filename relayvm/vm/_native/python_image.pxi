# The loader, as Python sees it.


cdef object exception_for(RelayvmError* error, path=None):
    message = (<bytes>error.message).decode(errors="replace")
    if error.status == RELAYVM_SYSTEM_ERROR:
        return OSError(error.system_code, message, path)
    if error.status == RELAYVM_FORMAT_ERROR:
        return FormatError(message if path is None else f"{path}: {message}")
    if error.system_code == ENOMEM:
        return errors.OutOfMemoryError(message)
    return (InputError if error.status == RELAYVM_INPUT_ERROR else ExecutionError)(message)


cdef object failure_of(Run* run):
    """The exception for an instruction that failed."""
    frames = []
    depth = run.failure_depth
    while depth >= 0:
        frames.append(describe_frame(run.exe, place_in_backtrace(run, depth), depth))
        depth = next_in_backtrace(run, depth)
    failure = exception_for(run.error)
    failure.backtrace = tuple(reversed(frames))
    return failure


cdef object describe_frame(Executable* exe, Place place, int64_t depth):
    function = text_at(exe, function_at(exe, place.position).name)
    source = (<bytes>place.source).decode(errors="replace")
    return errors.Frame(function, instruction_at(exe, place.position), source, depth)


cdef str text_at(Executable* exe, int64_t index):
    return (<bytes>string_at(exe, index)).decode(errors="replace")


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


def fail_allocation_at(int64_t number):
    """For tests: the process's `number`th allocation from now fails, or none for 0.

    Returns how far off the failure that was planned before still was.
    """
    global allocations_until_failure
    trim_memory()
    earlier, allocations_until_failure = allocations_until_failure, number
    return earlier
