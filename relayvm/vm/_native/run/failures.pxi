# The ways in which a run fails. Each says where, in the user's names, and returns FAILED.


cdef struct Sighting:  # Where a named size was first met.
    const char* input
    int64_t axis
    int64_t size


cdef void begin_failure(Run* run, const char* source) noexcept nogil:
    begin_error(run.error, RELAYVM_EXECUTION_ERROR)
    if not run.is_running:
        return
    run.failure = place_at(run.exe, run.pc - 1)
    run.failure_depth = run.depth
    if source[0] != 0:
        run.failure.source = source
    if run.failure.source[0] != 0:
        say(run.error, "%s: ", run.failure.source)


cdef Step fail(Run* run, const char* template, ...) noexcept nogil:
    cdef va_list arguments
    begin_failure(run, "")
    va_start(arguments, template)
    say_list(run.error, template, arguments)
    va_end(arguments)
    return FAILED


cdef Step fail_with_fault(Run* run, int64_t fault, Words details) noexcept nogil:
    cdef int64_t quoted = 0
    row = &run.exe.tables.faults[fault]
    begin_failure(run, string_at(run.exe, row.source))
    text = string_at(run.exe, row.message)
    while text[0]:
        if text[0] == c"{" and text[1] == c"}" and quoted < details.count:
            say(run.error, "%ld", details.items[quoted])
            quoted += 1
            text += 2
        else:
            say(run.error, "%c", text[0])
            text += 1
    blame_namesakes(run)
    return FAILED


cdef void blame_namesakes(Run* run) noexcept nogil:
    """Symbols of one name may differ. If they do and a check fails, the inputs are at fault."""
    seen, symbols = <Sighting*>run.sightings.data, run.exe.tables.symbols
    for later in range(run.exe.counts[SECTION_SYMBOLS] if seen != NULL else 0):
        for first in range(later if seen[later].input != NULL else 0):
            if seen[first].input == NULL or symbols[first].name != symbols[later].name:
                continue
            if seen[first].size == seen[later].size:
                break
            if not run.has_taken_state:  # An input error promises that a state is as it was.
                run.error.status = RELAYVM_INPUT_ERROR
            say(
                run.error,
                '; input "%s" has %ld on axis %ld and input "%s" has %ld on axis %ld, '
                'though the model calls both "%s"',
                seen[later].input,
                seen[later].size,
                seen[later].axis,
                seen[first].input,
                seen[first].size,
                seen[first].axis,
                string_at(run.exe, symbols[first].name),
            )
            break


cdef Step fail_stopped(Run* run) noexcept nogil:
    if run.deadline and seconds_now() > run.deadline:
        return fail(run, "the run passed its timeout of %g seconds", run.machine.timeout)
    return fail(run, "the run was cancelled")


cdef Step fail_in_kernel(Run* run, int64_t status, int64_t* details, Words faults) noexcept nogil:
    if load_atomic(&run.is_stopping):
        return fail_stopped(run)
    if not 0 < status <= faults.count:
        return fail(run, "a kernel returned the unknown status %ld", status)
    return fail_with_fault(run, faults.items[status - 1], Words(DETAILS, details))


cdef Step fail_driver(Run* run, int status, const char* action) noexcept nogil:
    begin_failure(run, "")
    say_status(run.error, status, action)
    return FAILED


cdef Step fail_allocation(Run* run) noexcept nogil:
    heap = run.heap
    if heap.driver_status == CUDA_ERROR_OUT_OF_MEMORY:
        return fail_out_of_memory(run, " on the GPU")
    if heap.driver_status:
        return fail_driver(run, heap.driver_status, "allocate memory")
    if heap.refused == INT64_MAX:
        return fail(run, "the number of bytes to allocate overflows")
    if saturating_add(heap.used, heap.refused) > heap.limit:
        return fail(
            run,
            "%ld more bytes, beside the %ld in use, would pass the memory_limit of %ld",
            heap.refused,
            heap.used,
            heap.limit,
        )
    return fail_out_of_memory(run, "")


cdef Step fail_out_of_memory(Run* run, const char* where) noexcept nogil:
    fail(run, "out of memory%s: cannot allocate %ld bytes", where, run.heap.refused)
    run.error.system_code = ENOMEM
    return FAILED


cdef Step fail_shape(Run* run, Words shape, int64_t reason) noexcept nogil:
    fail(run, "the shape ")
    say_shape(run.error, shape)
    if reason == NEGATIVE_SIZE:
        say(run.error, " has a negative size")
    else:
        say(run.error, " is too large: its number of bytes overflows")
    return FAILED


cdef Step fail_operand(Run* run, const char* needed) noexcept nogil:
    return fail(run, "the bytecode is wrong: an operand is not %s", needed)
