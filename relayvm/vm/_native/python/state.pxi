# State that Python holds between calls.


cdef class StateHolder:
    """The native half of a State."""

    cdef Held held
    cdef Caller caller

    def __init__(self, Caller caller not None, /, *args, **inputs):
        cdef Run run
        cdef RelayvmError error
        if self.caller is not None:
            raise TypeError("a state cannot be set up twice")
        if find_initial_state(caller.machine.exe, &error) == NULL:
            raise exception_for(&error)
        self.caller, self.held.machine = caller, &caller.machine
        run.heap = NULL
        try:
            _lenders = caller.begin(&run, &error, caller.find("initial_state"), args, inputs)
            run_until_done(&run)
            if not keep_state(&self.held, &run):
                raise exception_for(&error)
        finally:
            close_run(&run)

    def __dealloc__(self):
        release(NULL, self.held.value)

    @property
    def is_lost(self):
        """Whether a call has failed, or was cancelled, after it had taken the state."""
        return tag_of(self.held.value) == EMPTY and not self.held.is_busy

    def run(self, /, *args, **inputs):
        """Calls `main` on the state and these inputs. Returns its results, but for the state."""
        return self.invoke("main", *args, **inputs)

    def invoke(self, name, /, *args, **inputs):
        """Calls the function `name`, as `run` calls `main`."""
        cdef Run run
        cdef RelayvmError error
        if self.caller is None:
            raise TypeError("the state has not been set up")
        point = self.caller.find(name)
        if not claim_state(&self.held, point.row, &error):
            raise exception_for(&error)
        run.heap = NULL
        try:
            lenders = self.caller.begin(&run, &error, point, args, inputs, &self.held)
            hand_over_state(&self.held, &run)
            run_until_done(&run)
            results = self.other_results(&run, point, lenders)
            if not keep_state(&self.held, &run):
                raise exception_for(&error)
            return results[0] if len(results) == 1 else tuple(results)
        finally:
            close_run(&run)
            release_claim(&self.held)

    cdef list other_results(self, Run* run, EntryPoint point, lenders):
        if tag_of(run.result) != TUPLE:
            raise ExecutionError("the bytecode is wrong: its result does not fit its declared type")
        results = []
        for index in range(1, record_of(run.result).count):
            field = fields_of(record_of(run.result))[index]
            if is_array(field):
                results.append(export_array(field))
            else:
                handle = new_handle(retain(field), lenders)
                results.append(self.caller._convert_output(point.entry, index, handle))
        return results
