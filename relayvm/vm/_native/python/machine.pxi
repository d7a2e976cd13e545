# Calls from Python. Dense arrays in and tensors out never leave this file; for all else it turns to
# the subclass in vm/machine.py.

cdef object MISSING = object()


@cython.final
cdef class EntryPoint:
    cdef EntryRow* row
    cdef object entry
    cdef tuple names


cdef class Caller:
    """The native half of a VirtualMachine."""

    cdef Machine machine
    cdef Image image
    cdef dict entry_points
    cdef EntryPoint main

    def __init__(self, Image image not None, entries, threads, memory_limit, timeout):
        cdef EntryPoint point
        cdef RelayvmError error
        if self.image is not None:
            raise TypeError("a machine cannot be set up twice")
        if image.exe.is_foreign:
            find_variant(image.exe, &error)
            raise exception_for(&error)
        init_machine(&self.machine, image.exe, threads, memory_limit, timeout)
        self.image = image
        self.entry_points = {}
        for index in range(image.exe.counts[SECTION_ENTRIES]):
            point = EntryPoint()
            point.row = &image.exe.tables.entries[index]
            point.entry = entries[index]
            point.names = tuple([name for name, _ in point.entry.inputs])
            self.entry_points[point.entry.name] = point
        self.main = self.entry_points.get("main")

    def _use_gpu(self, int64_t index, bint with_graphs):
        cdef RelayvmError error
        with nogil:
            is_loaded = load_gpu_program(&self.machine.gpu, self.machine.exe, index, &error)
        if not is_loaded or with_graphs and not use_graphs(&self.machine.gpu.graphs, &error):
            raise errors.UnsupportedError(error.message.decode(errors="replace"))
        self.machine.result_device = self.machine.gpu.device

    def __dealloc__(self):
        close_machine(&self.machine)

    @property
    def threads(self):
        """How many threads a large kernel runs on."""
        return self.machine.threads

    @cython.binding(False)  # Otherwise keywords are unpacked from their dict, and packed again.
    def run(self, /, *args, **inputs):
        """Calls `main`. Inputs go by position, or by their names in the model."""
        point = self.main if self.main is not None else self.find("main")
        return self.call(point, args, inputs, NULL)

    def invoke(self, name, /, *args, **inputs):
        """Calls the function `name`, as `run` calls `main`."""
        return self.call(self.find(name), args, inputs, NULL)

    def trim(self):
        """Gives the memory that this process keeps for later runs back to the system."""
        with nogil:
            forget_graphs(&self.machine.gpu)
            trim_memory()
            trim_gpus()

    def _record(self, name, tuple args, dict inputs, int64_t max_events):
        """A call's result, its seconds, and its tallies and events as dictionaries."""
        point = self.find(name)
        recorder = start_recorder(self.machine.exe, max_events)
        result = self.call(point, args, inputs, &recorder.recording)
        seconds = seconds_now() - recorder.recording.start
        return result, seconds, recorder.tallies(), recorder.events()

    cdef EntryPoint find(self, name):
        if not isinstance(name, str) or name not in self.entry_points:
            known = ", ".join([f'"{known}"' for known in self.entry_points])
            raise InputError(f'the executable has no function "{name}"; it has {known}')
        return self.entry_points[name]

    @cython.final
    cdef object call(self, EntryPoint point, tuple args, dict inputs, Recording* recording):
        cdef Run run
        cdef RelayvmError error
        run.heap = NULL
        try:
            handles = self.begin(&run, &error, point, args, inputs)
            run.recording = recording
            run_until_done(&run)
            return self.export_result(&run, point, handles)
        finally:
            close_run(&run)

    @cython.final
    cdef inline list begin(
        self,
        Run* run,
        RelayvmError* error,
        EntryPoint point,
        tuple args,
        dict inputs,
        Held* held=NULL,
    ):
        """Opens a run with checked arguments. What this returns keeps converted inputs alive."""
        cdef list handles = None
        cdef int64_t index, first = held != NULL
        if held != NULL:
            args = (None, *args)
        if len(args) + len(inputs) != len(point.names):
            raise self._misfit(point.entry, args, inputs)
        if not open_run(run, &self.machine, point.row.function, error):
            raise exception_for(error)
        types = items_at(run.exe, point.row.input_types)
        if held != NULL:
            run.registers[0] = lend_state(held)
        for index in range(first, types.count):
            name = point.names[index]
            given = args[index] if index < len(args) else inputs.get(name, MISSING)
            if given is MISSING:
                raise self._misfit(point.entry, args, inputs)
            place = &run.registers[index]
            row = &run.exe.tables.types[types.items[index]]
            if row.kind != TYPE_TENSOR or not take_as_is(run.heap, given, row.dtype, place):
                handles = handles or []
                handles.append(self._convert_input(point.entry, index, given))
                place[0] = retain((<Handle?>handles[-1]).value)
            elif tag_of(place[0]) == EMPTY:
                fail_allocation(run)
                raise exception_for(error)
        if not check_entry(run, point.row):
            raise exception_for(error)
        return handles

    @cython.final
    cdef inline object export_result(self, Run* run, EntryPoint point, lenders):
        result = export_flat(run.result)
        if result is None:
            return self._convert_result(point.entry, new_handle(retain(run.result), lenders))
        return result

    def _call_closure(self, Handle closure not None, arguments, convert_result):
        """Each argument is a name, a handle, and a type in the form that `bind_type` takes."""
        cdef Run run
        cdef RelayvmError error
        cdef Checker checker
        cdef Handle handle
        if not can_call(self.machine.exe, closure.value, len(arguments)):
            raise ExecutionError("the bytecode is wrong: a closure does not fit its declared type")
        try:
            if not open_run(&run, &self.machine, record_of(closure.value).label, &error):
                raise exception_for(&error)
            place = run.registers + copy_captures(record_of(closure.value), run.registers)
            try:
                if not open_checker(&checker, &run):
                    raise exception_for(&error)
                for name, handle, declared in arguments:
                    place[0] = retain(handle.value)
                    place += 1
                    if not check_input(&checker, name, handle.value, bind_type(&checker, declared)):
                        raise exception_for(&error)
            finally:
                close_checker(&checker)
            run_until_done(&run)
            return convert_result(new_handle(retain(run.result), arguments))
        finally:
            close_run(&run)


cdef BoundType bind_type(Checker* checker, declared) except *:
    """Takes a type's index, paired with the arguments in its scope in this same form."""
    cdef BoundType argument
    index, scope = declared
    arguments = [bind_type(checker, inner) for inner in scope]
    bound = BoundType(index, Scope(checker.argument_count, len(arguments)))
    for argument in arguments:
        if not add_type_argument(checker, argument):
            raise exception_for(checker.run.error)
    return bound


cdef inline int run_until_done(Run* run) except -1:
    """Lets Python handle its signals at each pause."""
    check_cancellations()
    while True:
        step = resume_from_python(run, NULL, 0)
        if step == FINISHED:
            return 0
        if step == FAILED:
            raise failure_of(run)
        check_interrupts()


cdef inline object export_flat(Value result):
    """A tensor or a tuple of tensors. None for anything else."""
    if is_array(result):
        return export_array(result)
    if tag_of(result) != TUPLE:
        return None
    count = record_of(result).count
    fields = fields_of(record_of(result))
    for index in range(count):
        if not is_array(fields[index]):
            return None
    return tuple([export_array(fields[index]) for index in range(count)])
