# Runs a kernel, on the caller's thread or on the pool.

cdef enum:
    # In cycles.
    LEAST_PARALLEL_WORK = 30_000
    LEAST_CHUNK_WORK = 20_000
    LAUNCH_FUEL = 1024
    SLICE_WORK = 1 << 28  # For each thread, between two looks at the clock.

    MOST_CHUNKS_PER_SHARE = 32
    LEAST_SLICE_TASKS = 16  # For each thread, so that few wait long at a slice's end.
    LAUNCH_WORDS = 8  # The instruction's, without the items of its lists.


cdef inline Step op_invoke_kernel(
    Run* run,
    int64_t kernel,
    Value* tasks,
    Value* cost,
    Value* scratch,
    Words args,
    Words results,
    Words faults,
) noexcept nogil:
    cdef Job job
    cdef Outcome outcome
    if tasks.bits <= 0:
        return NEXT
    row = &run.exe.tables.kernels[kernel]
    if row.device != HOST:
        return launch_on_gpu(run, kernel, tasks.bits, scratch.bits, args, results, faults)
    work = saturating_multiply(tasks.bits, max(cost.bits, <int64_t>0))
    cdef bint can_split = tasks.bits > 1 and results.count == 0
    # The tests that set guards are small, and should reach the threads all the same.
    cdef bint is_worth_splitting = work >= LEAST_PARALLEL_WORK or guards.side
    threads = run.machine.threads if can_split and is_worth_splitting else 1

    job.code = <KernelCode>(run.exe.machine_code + row.offset)
    job.words = gather(run, args, 0).items
    job.math = run.exe.math
    job.first = run.tasks_done
    job.tasks = tasks.bits
    if work > SLICE_WORK and can_split:
        job.tasks = slice_tasks(tasks.bits - job.first, cost.bits, threads)
        work = saturating_multiply(job.tasks, cost.bits)
        run.tasks_done = (job.first + job.tasks) % tasks.bits
    job.scratch = NULL
    job.scratch_stride = 0
    if scratch.bits and provide_scratch(run, &job, scratch.bits, threads) == FAILED:
        return FAILED
    if run.recording == NULL:
        run_kernel(run.machine, &job, threads, work, &outcome)
    else:
        if job.first == 0:
            run.recording.launch_start = seconds_now()
        threads = run_kernel(run.machine, &job, threads, work, &outcome)
        if run.tasks_done == 0:
            record_launch(run, run.recording.launch_start, seconds_now(), threads)

    if outcome.status:
        if not 0 < outcome.status <= faults.count:
            return fail(run, "a kernel returned the unknown status %d", outcome.status)
        fault = faults.items[outcome.status - 1]
        # Given the array itself, Cython would copy it through the struct's unset pointer.
        return fail_with_fault(run, fault, Words(DETAILS, &outcome.details[0]))
    if run.tasks_done:  # The same instruction runs the next slice.
        step = refuel(run, JUMPED)
        if step != FAILED:
            run.pc -= LAUNCH_WORDS + args.count + faults.count
        return step
    for index in range(results.count):
        dtype = items_at(run.exe, row.results).items[index]
        put(run, run.registers + results.items[index], scalar(dtype, job.words[args.count + index]))
    return spend(run, LAUNCH_FUEL + min(work, <int64_t>FULL_TANK), NEXT)


cdef int64_t slice_tasks(int64_t left, int64_t cost, int64_t threads) noexcept nogil:
    """A long kernel runs in slices, so that a timeout or Ctrl-C need not wait for its end."""
    tasks = threads * max(SLICE_WORK // cost, <int64_t>LEAST_SLICE_TASKS)
    return left if left < 2 * tasks else tasks


cdef inline int64_t run_kernel(
    Machine* machine, Job* job, int64_t threads, int64_t work, Outcome* outcome
) noexcept nogil:
    """Returns how many threads the tasks were offered to."""
    if threads > 1 and run_on_pool(machine, job, work, outcome):
        return job.shares
    run_tasks(job, 0, 0, job.tasks, outcome)
    return 1


cdef Step provide_scratch(Run* run, Job* job, int64_t size, int64_t threads) noexcept nogil:
    if size < 0:
        return fail(run, "a kernel's scratch has the negative size %ld", size)
    if guards.side:
        return provide_guarded_scratch(run, job, size, threads)
    job.scratch_stride = padded(size)
    total = saturating_multiply(job.scratch_stride, threads)
    if total > run.scratch.size:
        discard(run.heap, &run.scratch)
        if not reserve(run.heap, &run.scratch, total):
            return fail_allocation(run)
    job.scratch = run.scratch.data
    return NEXT


cdef Step provide_guarded_scratch(Run* run, Job* job, int64_t size, int64_t threads) noexcept nogil:
    job.scratch_stride = guarded_room(size)
    discard(run.heap, &run.scratch)
    if not reserve(run.heap, &run.scratch, job.scratch_stride * threads):
        return fail_allocation(run)
    for thread in range(threads):
        guard_buffer(run.scratch.data + thread * job.scratch_stride, size)
    job.scratch = run.scratch.data + guarded_offset(size)
    return NEXT


cdef bint run_on_pool(Machine* machine, Job* job, int64_t work, Outcome* outcome) noexcept nogil:
    """Returns False, having done nothing, if another caller has the pool."""
    # A claim names its process, so one inherited through a fork does not count.
    claim = depot.forks + 1
    earlier = load_atomic(&machine.pool_claim)
    if earlier == claim or not replace_atomic(&machine.pool_claim, earlier, claim):
        return False
    if machine.pool != NULL and is_inherited(machine.pool):
        stop_pool(machine)
    if machine.pool == NULL:
        machine.pool = create_pool(machine.threads)
    cdef bint has_pool = machine.pool != NULL
    if has_pool:
        job.shares = min(machine.threads, job.tasks)
        per_share = min(work // job.shares // LEAST_CHUNK_WORK, <int64_t>MOST_CHUNKS_PER_SHARE)
        job.chunks = min(job.tasks, job.shares * max(per_share, <int64_t>1))
        run_job(machine.pool, job, outcome)
    store_atomic(&machine.pool_claim, 0)
    return has_pool
