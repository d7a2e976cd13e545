# Runs a kernel, on the caller's thread or on the pool.

cdef enum:
    LAUNCH_FUEL = 1024  # In cycles.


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
    """A loop's small kernels are called from here, with none of the bookkeeping of a job."""
    cdef Worker worker
    cdef int32_t status
    if tasks.bits <= 0:
        return NEXT
    row = &run.exe.tables.kernels[kernel]
    if row.device != HOST:
        return launch_on_gpu(run, kernel, tasks.bits, scratch.bits, args, results, faults)
    if tasks.bits > 1 or scratch.bits or run.recording != NULL:
        return launch_job(run, row, tasks.bits, cost.bits, scratch.bits, args, results, faults)
    start_worker(&worker, NULL, services_of(run))
    status = code_of(run.exe, row)(gather_bits(run, args, 0).items, &worker, 0, 1)
    if status or run.is_stopping:
        return fail_in_kernel(run, status, &worker.details[0], faults)
    return finish_launch(run, row, args, results, cost.bits)


cdef Step launch_job(
    Run* run,
    KernelRow* row,
    int64_t tasks,
    int64_t cost,
    int64_t scratch,
    Words args,
    Words results,
    Words faults,
) noexcept nogil:
    cdef Job job
    cdef Outcome outcome
    cdef int64_t threads = 1, usable_threads = 1
    work = saturating_multiply(tasks, max(cost, <int64_t>0))
    job.code = code_of(run.exe, row)
    job.words = gather_bits(run, args, 0).items
    job.services = services_of(run)
    job.first = run.tasks_done
    job.tasks = tasks
    job.is_backward = False
    if tasks > 1 and results.count == 0:
        threads = threads_for(run, work)
        if run.recording != NULL:
            usable_threads = max(usable_threads_for(tasks, work), min(threads, tasks))
        job.is_backward = goes_backward(run, tasks, cost)
        if work > SLICE_WORK:
            job.tasks = slice_tasks(tasks - job.first, cost, threads)
            work = saturating_multiply(job.tasks, cost)
            run.tasks_done = (job.first + job.tasks) % tasks
    job.scratch = NULL
    job.scratch_stride = 0
    job.has_mark = scratch >= <int64_t>sizeof(int64_t)
    if scratch and provide_scratch(run, &job, scratch, threads) == FAILED:
        return FAILED

    if run.recording != NULL and job.first == 0:
        run.recording.launch_start = seconds_now()
    threads = run_kernel(run.machine, &job, threads, work, &outcome)
    if run.recording != NULL and run.tasks_done == 0:
        record_launch(run, threads, usable_threads)

    if outcome.status or run.is_stopping:
        return fail_in_kernel(run, outcome.status, &outcome.details[0], faults)
    if run.tasks_done == 0:
        return finish_launch(run, row, args, results, work)
    step = refuel(run, JUMPED)
    if step != FAILED:  # The same instruction runs the next slice.
        run.pc -= fixed_words(OP_INVOKE_KERNEL) + args.count + faults.count
    return step


cdef inline Services services_of(Run* run) noexcept nogil:
    return Services(&run.exe.math[0], poll_run, run)


cdef inline KernelCode code_of(Executable* exe, KernelRow* row) noexcept nogil:
    return <KernelCode>(exe.machine_code + row.offset)


cdef inline Step finish_launch(
    Run* run, KernelRow* row, Words args, Words results, int64_t work
) noexcept nogil:
    """A kernel leaves its scalar results in the words after its arguments."""
    values = <int64_t*>run.words.data + args.count
    for index in range(results.count):
        dtype = items_at(run.exe, row.results).items[index]
        write_register(run, run.registers + results.items[index], scalar(dtype, values[index]))
    return spend_fuel(run, LAUNCH_FUEL + min(<uint64_t>work, <uint64_t>FULL_TANK), NEXT)


cdef Step provide_scratch(Run* run, Job* job, int64_t size, int64_t threads) noexcept nogil:
    if size < 0:
        return fail(run, "a kernel's scratch has the negative size %ld", size)
    if guards.side:
        return provide_guarded_scratch(run, job, size, threads)
    job.scratch_stride = padded(size)
    # A worker that comes late for one job may take a chunk of the next, invited or not.
    total = saturating_multiply(job.scratch_stride, run.machine.threads if threads > 1 else 1)
    if total > run.scratch.size:
        free_buffer(run.heap, &run.scratch)
        if not reserve(run.heap, &run.scratch, total):
            return fail_allocation(run)
    job.scratch = run.scratch.data
    return NEXT


cdef Step provide_guarded_scratch(Run* run, Job* job, int64_t size, int64_t threads) noexcept nogil:
    job.scratch_stride = guarded_room(size)
    free_buffer(run.heap, &run.scratch)
    if not reserve(run.heap, &run.scratch, job.scratch_stride * threads):
        return fail_allocation(run)
    for thread in range(threads):
        guard_buffer(run.scratch.data + thread * job.scratch_stride, size)
    job.scratch = run.scratch.data + guarded_offset(size)
    return NEXT
