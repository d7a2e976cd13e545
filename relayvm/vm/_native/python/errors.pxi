# The core's errors as Python's exceptions.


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
