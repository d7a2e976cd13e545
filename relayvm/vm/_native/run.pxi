# A machine, and the state of one call on it.
#
# A host opens a run, fills its first registers, checks them, resumes it until it is over, takes the
# result and closes it.

cdef enum:
    MOST_THREADS = 1024
    # Fuel is roughly cycles. The clock is read only when it runs out.
    FULL_TANK = 1 << 20
    PAUSE_MILLISECONDS = 50


cdef struct Machine:
    Executable* exe
    int64_t threads
    int64_t memory_limit
    double timeout  # 0 for none.
    Pool* pool  # Started by the first kernel that is worth it.
    int64_t pool_claim
    GpuProgram gpu
    int64_t result_device


cdef enum Step:
    NEXT  # Go on to the following instruction.
    JUMPED  # Go on from the run's pc and registers.
    PAUSED  # The host may look for signals, and then resume.
    STOPPED  # Where the stepper asked.
    FINISHED
    FAILED


cdef struct Place:
    int64_t position  # Of any word of an instruction.
    const char* source


cdef struct Run:
    Executable* exe
    Machine* machine
    Heap* heap
    RelayvmError* error
    int64_t* pc  # Just past the instruction that is running.
    Value* registers  # The newest frame's, at the top of `stack`.
    int64_t register_count
    int64_t depth  # How many callers wait in `frames`.
    int64_t fuel
    double deadline
    double next_pause
    Buffer stack
    Buffer frames
    Buffer words  # Room for the bits of any one instruction's operands.
    Buffer scratch
    Buffer sightings  # Of named sizes among the arguments.
    int64_t* report  # On the GPU, where its kernels leave faults and scalars.
    bint may_have_fault  # Whether one that can fail was launched since the last look at that.
    Cell* cells
    Value result
    Recording* recording  # NULL unless the run is profiled.
    int64_t tasks_done  # Of a long kernel that is running in slices.
    int64_t short_work  # Of the kernels so far that were too short to wake the pool for.
    int64_t short_work_at_echo
    int64_t least_share  # Of such a kernel's work.
    int64_t* went_forward  # The last large kernel's place, unless it ran backward.
    bint is_running  # If not, a failure belongs to the arguments or the results.
    Place failure
    int64_t failure_depth


cdef void init_machine(
    Machine* machine, Executable* exe, int64_t threads, int64_t memory_limit, double timeout
) noexcept nogil:
    """Zero stands for the default."""
    machine.exe = exe
    machine.threads = min(threads if threads else default_threads(), <int64_t>MOST_THREADS)
    machine.memory_limit = memory_limit if memory_limit else INT64_MAX
    machine.timeout = timeout
    machine.pool = NULL
    machine.pool_claim = 0
    memset(&machine.gpu, 0, sizeof(GpuProgram))
    machine.result_device = HOST


cdef void close_machine(Machine* machine) noexcept nogil:
    stop_pool(machine)
    unload_gpu_program(&machine.gpu)


cdef void stop_pool(Machine* machine) noexcept nogil:
    if machine.pool != NULL:
        free_pool(machine.pool)
        machine.pool = NULL


cdef bint open_run(
    Run* run, Machine* machine, int64_t function, RelayvmError* error
) noexcept nogil:
    """Sets up the first frame, with empty registers. Close the run even if this fails."""
    exe = machine.exe
    row = &exe.tables.functions[function]
    nowhere = Buffer(NULL, 0)
    run[0] = Run(
        exe=exe,
        machine=machine,
        heap=open_heap(machine.memory_limit),
        error=error,
        pc=NULL,
        registers=NULL,
        register_count=0,
        depth=0,
        fuel=FULL_TANK,
        deadline=seconds_now() + machine.timeout if machine.timeout else 0,
        next_pause=0,
        stack=nowhere,
        frames=nowhere,
        words=nowhere,
        scratch=nowhere,
        sightings=nowhere,
        report=NULL,
        may_have_fault=False,
        cells=NULL,
        result=nothing(),
        recording=NULL,
        tasks_done=0,
        short_work=0,
        short_work_at_echo=0,
        least_share=INT64_MAX,
        went_forward=NULL,
        is_running=False,
        failure=Place(0, NULL),
        failure_depth=0,
    )
    if run.heap == NULL:
        report(error, RELAYVM_EXECUTION_ERROR, "out of memory")
        blame_memory(error)
        return False
    if not (
        reserve(run.heap, &run.words, exe.longest_instruction * sizeof(int64_t))
        and reserve(run.heap, &run.stack, (row.registers + 1) * sizeof(Value))
    ):
        fail_allocation(run)
        return False
    run.registers = <Value*>run.stack.data
    memset(run.registers, 0, row.registers * sizeof(Value))
    enter(run, row)
    return True


cdef inline Step resume(Run* run) noexcept nogil:
    """Kernels get the default floating-point state, and the host has its own back at each pause."""
    run.is_running = True
    hosts_floats = enter_default_floats()
    step = dispatch(run)
    leave_default_floats(hosts_floats)
    return suspend(run, step)


cdef Step resume_until(Run* run, const char* is_stop, int64_t most_frames) noexcept nogil:
    """Stops before a marked word of code, or when no more than `most_frames` are left."""
    run.is_running = True
    hosts_floats = enter_default_floats()
    step = dispatch_until(run, is_stop, most_frames)
    leave_default_floats(hosts_floats)
    return suspend(run, step)


cdef Step dispatch_until(Run* run, const char* is_stop, int64_t most_frames) noexcept nogil:
    while True:
        step = dispatch_one(run)
        if step == FINISHED or step == FAILED:
            return step
        position = run.pc - run.exe.tables.code
        if not run.tasks_done and (run.depth < most_frames or is_stop[position]):
            return STOPPED
        if step == PAUSED:
            return step


cdef inline Step suspend(Run* run, Step step) noexcept nogil:
    if step == FINISHED and run.machine.gpu.device != HOST:
        step = finish_on_gpu(run)
    run.is_running = False
    if step == FAILED:
        say_backtrace(run)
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
    discard(heap, &run.stack)
    discard(heap, &run.frames)
    discard(heap, &run.words)
    discard(heap, &run.scratch)
    discard(heap, &run.sightings)
    close_heap(heap)


cdef inline void release_all(Heap* heap, Value* values, int64_t count) noexcept nogil:
    for index in range(count):
        release(heap, values[index])


cdef inline void enter(Run* run, FunctionRow* function) noexcept nogil:
    run.register_count = function.registers
    run.pc = run.exe.tables.code + function.start


cdef inline Words gather(Run* run, Words registers, int64_t start) noexcept nogil:
    """Copies the registers' bits into the run's words, from `start` on."""
    words = <int64_t*>run.words.data
    values = run.registers
    for index in range(registers.count):
        words[start + index] = values[registers.items[index]].bits
    return Words(start + registers.count, words)


# Time


cdef inline Step spend(Run* run, int64_t fuel, Step step) noexcept nogil:
    run.fuel -= fuel
    return step if run.fuel > 0 else refuel(run, step)


cdef Step refuel(Run* run, Step step) noexcept nogil:
    run.fuel = FULL_TANK
    now = seconds_now()
    if run.deadline and now > run.deadline:
        return fail(run, "the run passed its timeout of %g seconds", run.machine.timeout)
    if now < run.next_pause:
        return step
    cdef bint is_first_look = run.next_pause == 0
    run.next_pause = now + PAUSE_MILLISECONDS * 1e-3
    return step if is_first_look else PAUSED
