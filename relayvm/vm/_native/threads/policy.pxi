# Decides how a kernel's tasks are spread over threads and time.

cdef enum:
    # In cycles.
    MIN_PARALLEL_WORK = 30_000  # Pays for waking the pool.
    MIN_SHARE_WORK = 3_000  # Pays for handing a share to a near core that is awake.
    MIN_CHUNK_WORK = 20_000
    MIN_BACKWARD_COST = 500  # Pays for a call of the kernel for each task.
    SLICE_WORK = 1 << 28  # For each thread, between two looks at the clock.

    # Handing a share over takes about 4 times a probe's latency, and a nanosecond about 4 cycles.
    HANDOVER_WORK_PER_NANOSECOND = 16
    MAX_CHUNKS_PER_SHARE = 32
    MAX_BACKWARD_TASKS = 64


cdef int64_t threads_for(Run* run, int64_t work) noexcept nogil:
    """Short kernels, such as a recurrent layer's, are shared only if the workers answer quickly.

    Their latency changes as a host moves its virtual cores, so each run probes it: when such
    kernels have added up to a long one, and whenever their sum has doubled.
    """
    threads = run.machine.threads
    # The tests that set guards are small, and should reach the threads all the same.
    if work >= MIN_PARALLEL_WORK or guards.side:
        return threads
    if work < 2 * MIN_SHARE_WORK or threads == 1:
        return 1
    run.short_work += work
    if run.short_work >= max(2 * run.short_work_at_probe, <int64_t>MIN_PARALLEL_WORK):
        run.short_work_at_probe = run.short_work
        run.min_share = measure_min_share(run.machine)
    return max(min(threads, work // run.min_share), <int64_t>1)


cdef int64_t usable_threads_for(int64_t tasks, int64_t work) noexcept nogil:
    """How many threads a launch could keep busy, each with work that pays for handing it over."""
    return min(tasks, max(work // MIN_SHARE_WORK, <int64_t>1))


cdef int64_t measure_min_share(Machine* machine) noexcept nogil:
    if not claim_pool(machine):
        return INT64_MAX
    work = <int64_t>(probe_latency(machine.pool) * 1e9) * HANDOVER_WORK_PER_NANOSECOND
    release_pool(machine)
    return max(work, <int64_t>MIN_SHARE_WORK)


cdef inline bint goes_backward(Run* run, int64_t tasks, int64_t cost) noexcept nogil:
    """A loop's one large kernel reverses its tasks each iteration, to start on cached weights."""
    if cost < MIN_BACKWARD_COST or tasks > MAX_BACKWARD_TASKS:
        return False
    cdef bint is_repeat = run.went_forward == run.pc
    run.went_forward = NULL if is_repeat else run.pc
    return is_repeat


cdef int64_t slice_tasks(int64_t left, int64_t cost, int64_t threads) noexcept nogil:
    """A long kernel runs in slices, so that a timeout or Ctrl-C need not wait for its end."""
    tasks = threads * max(SLICE_WORK // cost, <int64_t>1)
    return left if left < 2 * tasks else tasks


cdef int64_t run_kernel(
    Machine* machine, Job* job, int64_t threads, int64_t work, Outcome* outcome
) noexcept nogil:
    """Returns how many threads the tasks were offered to."""
    if threads <= 1 or not claim_pool(machine):
        clear_mark(job, 0)
        run_tasks(job, 0, 0, job.tasks, outcome)
        return 1
    job.shares = min(threads, job.tasks)
    per_share = min(work // job.shares // MIN_CHUNK_WORK, <int64_t>MAX_CHUNKS_PER_SHARE)
    job.chunks = min(job.tasks, job.shares * max(per_share, <int64_t>1))
    run_job(machine.pool, job, outcome)
    release_pool(machine)
    return job.shares


cdef bint claim_pool(Machine* machine) noexcept nogil:
    """Returns False if another caller has the pool, or there can be none."""
    # A claim names its process, so one inherited through a fork does not count. Like a lock, it
    # acquires what the last caller released, `machine.pool` included.
    claim = depot.forks + 1
    earlier = load_atomic(&machine.pool_claim)
    if earlier == claim or not replace_atomic(&machine.pool_claim, earlier, claim):
        return False
    if machine.pool != NULL and is_inherited(machine.pool):
        stop_pool(machine)
    if machine.pool == NULL:
        machine.pool = create_pool(machine.threads)
    if machine.pool == NULL:
        release_pool(machine)
        return False
    return True


cdef void stop_pool(Machine* machine) noexcept nogil:
    if machine.pool != NULL:
        free_pool(machine.pool)
        machine.pool = NULL


cdef inline void release_pool(Machine* machine) noexcept nogil:
    store_atomic(&machine.pool_claim, 0)
