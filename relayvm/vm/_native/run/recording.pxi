# Notes each launch of a profiled run.


cdef void record_launch(Run* run, int64_t threads, int64_t usable_threads) noexcept nogil:
    recording = run.recording
    cdef double start = recording.launch_start, end = seconds_now()
    site = site_before(run.exe, run.pc - run.exe.tables.code)
    if site < 0:
        return
    flops = sum_terms(run, items_at(run.exe, run.exe.tables.launches[site].flops))
    tally = &recording.tallies[site]
    tally.calls += 1
    tally.seconds += end - start
    tally.flops += flops
    tally.threads = max(tally.threads, threads)
    tally.work += (end - start) * threads
    tally.span += (end - start) * threads / usable_threads
    if recording.event_count < recording.event_capacity:
        event = Event(site, start - recording.start, end - start, flops)
        recording.events[recording.event_count] = event
        recording.event_count += 1


cdef int64_t site_before(Executable* exe, int64_t position) noexcept nogil:
    cdef int64_t low = 0, high = exe.counts[SECTION_LAUNCHES]
    while low < high:
        middle = (low + high) // 2
        if exe.tables.launches[middle].start < position:
            low = middle + 1
        else:
            high = middle
    return low - 1


cdef double sum_terms(Run* run, Words terms) noexcept nogil:
    """Each term is a list of a coefficient and registers. Malformed ones make the sum 0."""
    cdef double total = 0, product
    cdef int64_t at = 0
    while at < terms.count:
        term = list_at(terms.items + at)
        if not 0 < term.count < terms.count - at:
            return 0
        product = term.items[0]
        for index in range(1, term.count):
            if not 0 <= term.items[index] < run.register_count:
                return 0
            product *= run.registers[term.items[index]].bits
        total += product
        at += 1 + term.count
    return total
