# Error messages. A function that can fail fills in a RelayvmError and returns False or NULL.

cdef extern from "relayvm.h":
    ctypedef enum RelayvmStatus:
        RELAYVM_OK
        RELAYVM_SYSTEM_ERROR
        RELAYVM_FORMAT_ERROR
        RELAYVM_INPUT_ERROR
        RELAYVM_EXECUTION_ERROR

    ctypedef struct RelayvmError:
        RelayvmStatus status
        int system_code
        char message[2048]


cdef inline void begin_error(RelayvmError* error, RelayvmStatus status) noexcept nogil:
    error.status = status
    error.system_code = 0
    error.message[0] = 0


cdef void say_list(RelayvmError* error, const char* template, va_list arguments) noexcept nogil:
    used = strlen(error.message)
    vsnprintf(error.message + used, sizeof(error.message) - used, template, arguments)


cdef bint say(RelayvmError* error, const char* template, ...) noexcept nogil:
    """Adds to the message."""
    cdef va_list arguments
    va_start(arguments, template)
    say_list(error, template, arguments)
    va_end(arguments)
    return False


cdef bint report(
    RelayvmError* error, RelayvmStatus status, const char* template, ...
) noexcept nogil:
    cdef va_list arguments
    begin_error(error, status)
    va_start(arguments, template)
    say_list(error, template, arguments)
    va_end(arguments)
    return False


cdef bint report_system(RelayvmError* error, int code) noexcept nogil:
    report(error, RELAYVM_SYSTEM_ERROR, "%s", strerror(code))
    error.system_code = code
    return False


cdef bint report_out_of_memory(RelayvmError* error, const char* purpose) noexcept nogil:
    report(error, RELAYVM_EXECUTION_ERROR, "out of memory%s", purpose)
    error.system_code = ENOMEM  # A host may want to wait this failure out.
    return False


cdef bint say_shape(RelayvmError* error, Words shape) noexcept nogil:
    say(error, "(")
    for axis in range(shape.count):
        if axis:
            say(error, ", ")
        say(error, "%ld", shape.items[axis])
    return say(error, ")")
