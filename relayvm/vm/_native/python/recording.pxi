# Holds a recording's memory, and hands its contents to vm/profile.py.

@cython.final
cdef class Recorder:
    cdef Recording recording
    cdef int64_t sites

    def __dealloc__(self):
        free(self.recording.tallies)
        free(self.recording.events)

    cdef list tallies(self):
        return [self.recording.tallies[site] for site in range(self.sites)]

    cdef list events(self):
        return [self.recording.events[index] for index in range(self.recording.event_count)]


cdef Recorder start_recorder(Executable* exe, int64_t max_events):
    cdef Recorder recorder = Recorder.__new__(Recorder)
    recorder.sites = exe.counts[SECTION_LAUNCHES]
    recording = &recorder.recording
    recording.tallies = <Tally*>allocate_zeros(recorder.sites + 1, sizeof(Tally))
    recording.events = <Event*>allocate_zeros(max_events, sizeof(Event))
    if recording.tallies == NULL or recording.events == NULL:
        raise errors.OutOfMemoryError("out of memory for the profile")
    recording.event_capacity = max_events
    recording.start = seconds_now()
    return recorder
