# The thread pool. It runs one kernel's tasks at a time, in chunks.
#
# Each thread has a contiguous share of the chunks, so a core meets the same weights on every run.
# Having finished its own, it takes from the others. A thread looks at the job only while it holds a
# chunk, so the caller waits for chunks and never for a worker that is asleep or has lost its core.
#
# Two words order all other memory. The caller releases a job and its operands through `unclaimed`,
# and whoever claims a chunk acquires them. Each thread releases its results through `unfinished`.
# Only updates change that during a job, so the caller's load of 0 acquires from all of them.

cdef enum:
    DETAILS = 4
    WORKER_STACK_BYTES = 1 << 20
    IDLE_SPIN_MICROSECONDS = 500  # Bridges the gaps between kernels, and between eager calls.
    MAX_PROBE_MICROSECONDS = 2


ctypedef int32_t (*Poll)(void*) noexcept nogil


cdef struct Services:  # What a kernel may call.
    void** math
    Poll poll  # Says whether to give up, and takes `run`.
    void* run


cdef struct Worker:  # What a kernel is told about its thread.
    void* scratch
    void** math
    int64_t details[DETAILS]
    Poll poll
    void* run


ctypedef int32_t (*KernelCode)(int64_t*, Worker*, int64_t, int64_t) noexcept nogil


cdef struct Job:
    KernelCode code
    int64_t* words
    Services services
    char* scratch
    int64_t scratch_stride
    int64_t first  # The kernel's number for the job's task 0.
    int64_t tasks
    int64_t chunks
    int64_t shares
    bint is_backward  # Whether each share runs from its last task to its first.
    bint has_mark  # Whether the scratch is at least a word long.


cdef struct Outcome:
    int32_t status
    int64_t details[DETAILS]


cdef struct Slot:  # One for each thread, in a cache line of its own. The caller's is the first.
    LineBreak start
    int64_t unclaimed  # Chunks of its share.
    int64_t answered  # The last latency probe, a posting without a job, that this thread saw.
    int64_t index
    Pool* pool
    pthread_t thread


cdef struct Pool:
    # Idle workers watch the first line, so what changes during a job is kept out of it.
    int64_t jobs_posted
    int64_t invited  # The threads with a share. Others would only take it from its owner's cache.
    int64_t sleepers
    int64_t is_closing
    int64_t threads
    int64_t workers_started
    int64_t forks
    Slot* slots

    LineBreak before_job
    Job job

    LineBreak before_progress
    int64_t unfinished  # Chunks.
    int64_t failure_lock
    int64_t failed_chunk
    Outcome failure
    pthread_mutex_t mutex
    pthread_cond_t wake


cdef Pool* create_pool(int64_t threads) noexcept nogil:
    size = sizeof(Pool) + threads * sizeof(Slot)
    if is_planned_failure():
        return NULL
    pool = <Pool*>allocate_aligned(size)
    if pool == NULL:
        return NULL
    memset(pool, 0, size)
    pool.threads = threads
    pool.forks = depot.forks
    pool.slots = <Slot*>(pool + 1)
    for index in range(threads):
        pool.slots[index].index = index
        pool.slots[index].pool = pool
    pthread_mutex_init(&pool.mutex, NULL)
    pthread_cond_init(&pool.wake, NULL)
    start_workers(pool)
    return pool


cdef void start_workers(Pool* pool) noexcept nogil:
    """Starts as many workers as the system allows. They take over the shares of any others."""
    cdef pthread_attr_t attributes
    cdef sigset_t every_signal, earlier
    pthread_attr_init(&attributes)
    pthread_attr_setstacksize(&attributes, WORKER_STACK_BYTES)
    sigfillset(&every_signal)
    pthread_sigmask(SIG_SETMASK, &every_signal, &earlier)  # Signals belong to the host's threads.
    for index in range(1, pool.threads):
        slot = &pool.slots[index]
        if pthread_create(&slot.thread, &attributes, worker_main, slot) != 0:
            break
        pool.workers_started = index
    pthread_sigmask(SIG_SETMASK, &earlier, NULL)
    pthread_attr_destroy(&attributes)


cdef inline bint is_inherited(Pool* pool) noexcept nogil:
    """Whether the pool's workers stayed behind in the parent of a fork."""
    return pool.forks != depot.forks


cdef void free_pool(Pool* pool) noexcept nogil:
    if not is_inherited(pool):
        store_atomic(&pool.is_closing, True)
        post_to_workers(pool)
        for index in range(pool.workers_started):
            pthread_join(pool.slots[index + 1].thread, NULL)
        pthread_cond_destroy(&pool.wake)
        pthread_mutex_destroy(&pool.mutex)
    free(pool)


cdef void run_job(Pool* pool, Job* job, Outcome* outcome) noexcept nogil:
    """If several tasks fail, the outcome is the lowest one's, as it would be on one thread."""
    cdef int64_t spins = 0
    pool.job = job[0]
    pool.unfinished = job.chunks
    pool.failed_chunk = job.chunks
    pool.failure.status = 0
    store_atomic(&pool.invited, job.shares)
    for share in range(job.shares):
        chunks = first_chunk(job, share + 1) - first_chunk(job, share)
        store_atomic(&pool.slots[share].unclaimed, chunks)
    post_to_workers(pool)
    run_chunks(pool, 0)
    while load_atomic(&pool.unfinished):
        if spin_wait(&spins):  # Only this thread can hear from the host.
            job.services.poll(job.services.run)
    outcome[0] = pool.failure


cdef double probe_latency(Pool* pool) noexcept nogil:
    """Wakes the pool, and gives the seconds that its first worker takes to answer, best of two."""
    cdef double best = MAX_PROBE_MICROSECONDS * 1e-6
    store_atomic(&pool.invited, 0)
    for _ in range(2):
        start = seconds_now()
        post_to_workers(pool)
        while load_atomic(&pool.slots[1].answered) != pool.jobs_posted:
            if seconds_now() - start > best:
                break
        best = min(best, seconds_now() - start)
    return best


cdef void post_to_workers(Pool* pool) noexcept nogil:
    # A sleeper updates and loads the same two words the other way round, so one sees the other.
    add_atomic(&pool.jobs_posted, 1)
    if load_atomic(&pool.sleepers):
        pthread_mutex_lock(&pool.mutex)
        pthread_cond_broadcast(&pool.wake)
        pthread_mutex_unlock(&pool.mutex)


cdef void* worker_main(void* argument) noexcept nogil:
    slot = <Slot*>argument
    enter_default_floats()
    while True:
        # This comes first, so the two loads below are at least as new as the posting.
        seen = load_atomic(&slot.pool.jobs_posted)
        if load_atomic(&slot.pool.is_closing):
            return NULL
        invited = load_atomic(&slot.pool.invited)
        if slot.index < invited:
            run_chunks(slot.pool, slot.index)
        elif invited == 0:
            store_atomic(&slot.answered, seen)
        await_job(slot.pool, seen)


cdef void await_job(Pool* pool, int64_t seen) noexcept nogil:
    cdef int64_t spins = 0
    sleep_at = seconds_now() + IDLE_SPIN_MICROSECONDS * 1e-6
    while load_atomic(&pool.jobs_posted) == seen:
        if spin_wait(&spins) and seconds_now() > sleep_at:
            pthread_mutex_lock(&pool.mutex)
            add_atomic(&pool.sleepers, 1)
            while load_atomic(&pool.jobs_posted) == seen:
                pthread_cond_wait(&pool.wake, &pool.mutex)
            add_atomic(&pool.sleepers, -1)
            pthread_mutex_unlock(&pool.mutex)


cdef void run_chunks(Pool* pool, int64_t thread) noexcept nogil:
    cdef int64_t finished = 0
    for step in range(pool.threads):
        share = (thread + step) % pool.threads
        unclaimed = &pool.slots[share].unclaimed
        left = load_atomic(unclaimed)
        while left:
            if replace_atomic(unclaimed, left, left - 1):
                if not finished:
                    clear_mark(&pool.job, thread)
                run_chunk(pool, thread, next_chunk(&pool.job, share, left))
                finished += 1
            left = load_atomic(unclaimed)
    if finished:
        add_atomic(&pool.unfinished, -finished)


cdef void run_chunk(Pool* pool, int64_t thread, int64_t chunk) noexcept nogil:
    cdef Outcome outcome
    job = &pool.job
    if chunk > load_atomic(&pool.failed_chunk):  # A stale value only wastes a chunk's work.
        return
    run_tasks(job, thread, first_task(job, chunk), first_task(job, chunk + 1), &outcome)
    if outcome.status:
        lock(&pool.failure_lock)
        if chunk < pool.failed_chunk:
            store_atomic(&pool.failed_chunk, chunk)
            pool.failure = outcome
        unlock(&pool.failure_lock)


cdef inline void clear_mark(Job* job, int64_t thread) noexcept nogil:
    """A kernel may note in the first word of its scratch what an earlier task left there."""
    if job.has_mark:
        (<int64_t*>(job.scratch + thread * job.scratch_stride))[0] = 0


cdef inline void run_tasks(
    Job* job, int64_t thread, int64_t first, int64_t end, Outcome* outcome
) noexcept nogil:
    if job.is_backward:
        run_backward(job, thread, first, end, outcome)
    else:
        run_forward(job, thread, first, end, outcome)


cdef inline void run_forward(
    Job* job, int64_t thread, int64_t first, int64_t end, Outcome* outcome
) noexcept nogil:
    cdef Worker worker
    start_worker(&worker, job.scratch + thread * job.scratch_stride, job.services)
    outcome.status = job.code(job.words, &worker, job.first + first, job.first + end)
    if outcome.status:
        memcpy(outcome.details, worker.details, sizeof(worker.details))


cdef inline void start_worker(Worker* worker, void* scratch, Services services) noexcept nogil:
    worker.scratch = scratch
    worker.math = services.math
    worker.poll = services.poll
    worker.run = services.run
    memset(worker.details, 0, sizeof(worker.details))


cdef void run_backward(
    Job* job, int64_t thread, int64_t first, int64_t end, Outcome* outcome
) noexcept nogil:
    cdef Outcome latest
    outcome.status = 0
    for task in range(end - 1, first - 1, -1):
        run_forward(job, thread, task, task + 1, &latest)
        if latest.status:
            outcome[0] = latest


cdef inline int64_t next_chunk(Job* job, int64_t share, int64_t left) noexcept nogil:
    if job.is_backward:
        return first_chunk(job, share) + left - 1
    return first_chunk(job, share + 1) - left


cdef inline int64_t first_chunk(Job* job, int64_t share) noexcept nogil:
    return share * job.chunks // job.shares


cdef inline int64_t first_task(Job* job, int64_t chunk) noexcept nogil:
    """chunk * tasks // chunks, in a form that cannot overflow."""
    return chunk * (job.tasks // job.chunks) + chunk * (job.tasks % job.chunks) // job.chunks
