# A machine's and a run's life, from start to end.
#
# A host opens a run, fills its first registers, checks them, resumes it until it is over, takes the
# result and closes it.


cdef void init_machine(
    Machine* machine, Executable* exe, int64_t threads, int64_t memory_limit, double timeout
) noexcept nogil:
    """`machine` must be all zeros. For a setting, zero stands for the default."""
    machine.exe = exe
    machine.threads = min(threads if threads else default_threads(), <int64_t>MAX_THREADS)
    machine.memory_limit = memory_limit if memory_limit else INT64_MAX
    machine.timeout = timeout


cdef void close_machine(Machine* machine) noexcept nogil:
    stop_pool(machine)
    unload_gpu_program(&machine.gpu)


cdef bint open_run(
    Run* run, Machine* machine, int64_t function, RelayvmError* error
) noexcept nogil:
    """Sets up the first frame, with empty registers. Close the run even if this fails."""
    exe = machine.exe
    row = &exe.tables.functions[function]
    memset(run, 0, sizeof(Run))
    run.exe = exe
    run.machine = machine
    run.heap = open_heap(machine.memory_limit)
    run.error = error
    run.fuel = FULL_TANK
    run.deadline = seconds_now() + machine.timeout if machine.timeout else 0
    run.min_share = INT64_MAX
    if run.heap == NULL:
        return report_out_of_memory(error, "")
    if not (
        reserve(run.heap, &run.words, exe.max_instruction_words * sizeof(int64_t))
        and reserve(run.heap, &run.stack, (row.registers + 1) * sizeof(Value))
    ):
        fail_allocation(run)
        return False
    run.registers = <Value*>run.stack.data
    memset(run.registers, 0, row.registers * sizeof(Value))
    enter_function(run, row)
    return True


cdef inline Step resume(Run* run, const char* is_stop, int64_t max_frames) noexcept nogil:
    """Runs to the end or to a pause. Only the stepper gives `is_stop`; see `dispatch_until`."""
    run.is_running = True
    run.is_stepped = is_stop != NULL
    run.thread = pthread_self()
    if run.machine.gpu.device == HOST:
        step = interpret(run, is_stop, max_frames)
    else:
        step = interpret_with_gpu(run, is_stop, max_frames)
    run.is_running = False
    if step == FAILED:
        say_backtrace(run)
    return step


cdef inline Step interpret(Run* run, const char* is_stop, int64_t max_frames) noexcept nogil:
    """Kernels get the default floating-point state, and the host has its own back at each pause."""
    run.hosts_floats = enter_default_floats()
    step = dispatch(run) if is_stop == NULL else dispatch_until(run, is_stop, max_frames)
    leave_default_floats(run.hosts_floats)
    return step


cdef Step interpret_with_gpu(Run* run, const char* is_stop, int64_t max_frames) noexcept nogil:
    global thread_backlog
    backlog = <Backlog*>allocate(NULL, sizeof(Backlog))
    if backlog == NULL:
        run.heap.refused = sizeof(Backlog)
        return fail_out_of_memory(run, "")
    init_backlog(backlog, run.machine.gpu.device, &run.machine.gpu.graphs)
    outer = thread_backlog  # The host may start a run while another polls it.
    thread_backlog = backlog
    step = clear_backlog(run, interpret(run, is_stop, max_frames))
    thread_backlog = outer
    deallocate(NULL, backlog, sizeof(Backlog))
    return step


cdef Step dispatch_until(Run* run, const char* is_stop, int64_t max_frames) noexcept nogil:
    """Stops before a marked word of code, or when no more than `max_frames` are left."""
    while True:
        step = dispatch_one(run)
        if step == FINISHED or step == FAILED:
            return step
        position = run.pc - run.exe.tables.code
        if not run.tasks_done and (run.depth < max_frames or is_stop[position]):
            return STOPPED
        if step == PAUSED:
            return step


cdef void close_run(Run* run) noexcept nogil:
    """Frees all that the run holds, however it ended."""
    heap = run.heap
    if heap == NULL:
        return
    if run.machine.gpu.device != HOST:
        close_gpu_run(run)
    stack = <Value*>run.stack.data
    release_all(heap, stack, run.registers + run.register_count - stack)
    release(heap, run.result)
    while run.cells != NULL:
        cell = run.cells
        unlist_cell(cell)
        assign(heap, &cell.value, nothing())
    free_buffer(heap, &run.stack)
    free_buffer(heap, &run.frames)
    free_buffer(heap, &run.words)
    free_buffer(heap, &run.scratch)
    free_buffer(heap, &run.sightings)
    close_heap(heap)
