# What stops a run from Python: a signal's handler that raises, or a cancellation.

cdef extern from "Python.h":
    int PyContextVar_Get(object variable, PyObject* otherwise, PyObject** value) except -1
    # Declared as if they could not raise, so that an exception stays set while a kernel unwinds.
    PyObject* call_quietly "PyObject_CallNoArgs"(PyObject* function) nogil
    void release_quietly "Py_XDECREF"(PyObject* value) nogil
    int PyGILState_Ensure() nogil
    void PyGILState_Release(int state) nogil
    PyObject* raised_error "PyErr_Occurred"()

CANCELLATIONS = ContextVar("cancellations", default=())
cdef object cancellations = CANCELLATIONS


cdef inline int check_cancellations() except -1:
    cdef PyObject* found
    PyContextVar_Get(cancellations, NULL, &found)
    watched = <tuple>found
    release_quietly(found)
    for each in watched:
        if each.is_cancelled:
            raise errors.CancelledError("the run was cancelled")
    return 0


def check_interrupts():
    PyErr_CheckSignals()
    check_cancellations()


cdef object interrupt_check = check_interrupts


cdef int python_interrupts(void* check) noexcept nogil:
    state = PyGILState_Ensure()
    result = call_quietly(<PyObject*>check)
    release_quietly(result)
    PyGILState_Release(state)
    return result == NULL


cdef inline int resume_from_python(Run* run, const char* is_stop, int64_t max_frames) except -1:
    """Returns a `Step`. A failure is left to the caller, unless it is an interrupt's."""
    run.should_stop = python_interrupts
    run.host = <void*>interrupt_check
    with nogil:
        step = resume(run, is_stop, max_frames)
    return -1 if step == FAILED and raised_error() != NULL else step
