# Runs a kernel, on the caller's thread or on the pool.

cdef enum:
    LAUNCH_FUEL = 1024  # In cycles.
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
    cdef int64_t threads = 1
    if tasks.bits <= 0:
        return NEXT
    row = &run.exe.tables.kernels[kernel]
    if row.device != HOST:
        return launch_on_gpu(run, kernel, tasks.bits, scratch.bits, args, results, faults)
    work = saturating_multiply(tasks.bits, max(cost.bits, <int64_t>0))
    cdef bint can_split = tasks.bits > 1 and results.count == 0

    job.code = <KernelCode>(run.exe.machine_code + row.offset)
    job.words = gather(run, args, 0).items
    job.math = run.exe.math
    job.first = run.tasks_done
    job.tasks = tasks.bits
    job.is_backward = False
    if can_split:
        threads = threads_for(run, work)
        job.is_backward = goes_backward(run, tasks.bits, cost.bits)
        if work > SLICE_WORK:
            job.tasks = slice_tasks(tasks.bits - job.first, cost.bits, threads)
            work = saturating_multiply(job.tasks, cost.bits)
            run.tasks_done = (job.first + job.tasks) % tasks.bits
    job.scratch = NULL
    job.scratch_stride = 0
    if scratch.bits and provide_scratch(run, &job, scratch.bits, threads) == FAILED:
        return FAILED
    if run.recording == NULL and not can_split:
        run_forward(&job, 0, 0, job.tasks, &outcome)
    elif run.recording == NULL:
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


cdef Step provide_scratch(Run* run, Job* job, int64_t size, int64_t threads) noexcept nogil:
    if size < 0:
        return fail(run, "a kernel's scratch has the negative size %ld", size)
    if guards.side:
        return provide_guarded_scratch(run, job, size, threads)
    job.scratch_stride = padded(size)
    # A worker that comes late for one job may take a chunk of the next, invited or not.
    total = saturating_multiply(job.scratch_stride, run.machine.threads if threads > 1 else 1)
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
