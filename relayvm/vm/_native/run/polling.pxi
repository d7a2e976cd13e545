# Stopping a kernel whose task is long. Such a kernel polls now and then, from any of its threads.


cdef int32_t poll_run(void* context) noexcept nogil:
    """Whether to stop. Only the thread that made the call may ask its host."""
    run = <Run*>context
    now = seconds_now()
    cdef bint must_stop = run.deadline != 0 and now > run.deadline
    if not (must_stop or load_atomic(&run.is_stopping)) and pthread_equal(pthread_self(), run.thread):
        run.fuel = 0  # The kernel's estimate of its cost may be far too low.
        if run.should_stop != NULL and is_time_to_pause(run, now):
            leave_default_floats(run.hosts_floats)
            must_stop = run.should_stop(run.host) != 0
            enter_default_floats()
    if must_stop:
        store_atomic(&run.is_stopping, 1)
    return load_atomic(&run.is_stopping) != 0


cdef bint is_time_to_pause(Run* run, double now) noexcept nogil:
    """The first look at the clock only starts the count, so a short run never pauses."""
    if now < run.next_pause:
        return False
    cdef bint is_first_look = run.next_pause == 0
    run.next_pause = now + PAUSE_MILLISECONDS * 1e-3
    return not is_first_look
