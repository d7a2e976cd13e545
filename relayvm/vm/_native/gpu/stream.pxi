# Work in the order of a GPU's stream.
#
# A run that uses graphs holds its launches back, to start them as a batch. Whatever must follow them
# starts them first, except a free, which joins them. The backlog is found through the thread, so
# that no copy or free anywhere in the core can overtake it.

cdef enum:
    MAX_BATCH_KERNELS = 256
    MAX_BATCH_WORDS = 4096
    LOOP_BATCH_KERNELS = 32  # From so many on, a batch ends with a loop's iteration.
    MAX_LATE_FREES = 256
    MAX_OVERDRAFT_BYTES = 64 << 20
    STAGING_BYTES = 64 << 10


cdef struct Backlog:  # What a run has begun on its GPU.
    int64_t device
    GraphCache* graphs
    int status  # The first failure to start a batch, after which none is started.
    bint is_busy  # Whether the stream has been given work since the last wait.
    Batch batch
    int64_t free_count
    int64_t overdraft  # Bytes allocated that the late frees might have supplied.
    int64_t staged_bytes
    int64_t* sites[MAX_BATCH_KERNELS]
    int64_t words[MAX_BATCH_WORDS]
    char* frees[MAX_LATE_FREES]
    char staging[STAGING_BYTES]  # What uploads may still be reading.


cdef extern from *:
    """
    static __thread void *thread_backlog;
    """
    void* thread_backlog


cdef inline Backlog* backlog_on(int64_t device) noexcept nogil:
    """That of the run which this thread is in, or NULL."""
    backlog = <Backlog*>thread_backlog
    return backlog if backlog != NULL and backlog.device == device else NULL


cdef void init_backlog(Backlog* backlog, int64_t device, GraphCache* graphs) noexcept nogil:
    memset(backlog, 0, <char*>&backlog.sites[0] - <char*>backlog)
    backlog.device, backlog.graphs, backlog.is_busy = device, graphs, True
    backlog.batch = Batch(0, 0, &backlog.sites[0], <Launch*>&backlog.words[0])


cdef Launch* add_launch(Backlog* backlog, int64_t* site, int64_t parameters) noexcept nogil:
    """A launch for the caller to fill in."""
    batch, size = &backlog.batch, launch_bytes(parameters)
    # Ending where the code has jumped back makes all of a loop's batches alike.
    if (
        batch.count == MAX_BATCH_KERNELS
        or batch.size + size > <int64_t>sizeof(backlog.words)
        or batch.count >= LOOP_BATCH_KERNELS and site <= batch.sites[batch.count - 1]
    ):
        flush_backlog(backlog)
    launch = <Launch*>(<char*>batch.launches + batch.size)
    launch.parameter_count = parameters
    batch.sites[batch.count] = site
    batch.count += 1
    batch.size += size
    backlog.is_busy = True
    return launch


cdef int flush_backlog(Backlog* backlog) noexcept nogil:
    if backlog == NULL:
        return CUDA_SUCCESS
    device = backlog.device
    if backlog.batch.count:
        backlog.status = backlog.status or enter_gpu(device) or leave_gpu(
            launch_batch(backlog.graphs, &backlog.batch, nvidia.gpus[device].stream)
        )
        backlog.batch.count = backlog.batch.size = 0
        for index in range(backlog.free_count):
            free_now(device, backlog.frees[index], False)
        backlog.free_count = backlog.overdraft = 0
    return backlog.status


cdef int gpu_wait(int64_t device) noexcept nogil:
    backlog, stream = backlog_on(device), nvidia.gpus[device].stream
    flushed = flush_backlog(backlog)
    status = enter_gpu(device) or leave_gpu(driver.cuStreamSynchronize(stream))
    if backlog != NULL and status == CUDA_SUCCESS:
        backlog.is_busy, backlog.staged_bytes = False, 0
    return flushed or status


cdef inline int wait_if_busy(Backlog* backlog) noexcept nogil:
    return gpu_wait(backlog.device) if backlog.is_busy else backlog.status


# Memory


cdef int gpu_allocate(int64_t device, int64_t size, char** data) noexcept nogil:
    backlog = backlog_on(device)
    if backlog != NULL:
        backlog.is_busy = True
        if backlog.free_count:
            backlog.overdraft += size
            if backlog.overdraft <= MAX_OVERDRAFT_BYTES:
                status = allocate_now(device, size, data)
                if status != CUDA_ERROR_OUT_OF_MEMORY:
                    return status
            flush_backlog(backlog)
    return allocate_now(device, size, data)


cdef int allocate_now(int64_t device, int64_t size, char** data) noexcept nogil:
    gpu = &nvidia.gpus[device]
    size = max(size, <int64_t>1)  # An empty tensor has an address too.
    status = enter_gpu(device) or leave_gpu(
        driver.cuMemAllocFromPoolAsync(data, size, gpu.pool, gpu.stream)
    )
    if status:
        data[0] = NULL
    return status


cdef void gpu_free(int64_t device, char* data, bint is_lent) noexcept nogil:
    backlog = backlog_on(device)
    if backlog == NULL or backlog.batch.count == 0 or is_lent or backlog.free_count == MAX_LATE_FREES:
        flush_backlog(backlog)
        free_now(device, data, is_lent)
    else:
        backlog.frees[backlog.free_count] = data
        backlog.free_count += 1


cdef void free_now(int64_t device, char* data, bint is_lent) noexcept nogil:
    """Ignores a failure, since its cause makes the next call to the driver fail too."""
    if enter_gpu(device) == CUDA_SUCCESS:
        if is_lent:
            driver.cuCtxSynchronize()
        leave_gpu(driver.cuMemFreeAsync(data, nvidia.gpus[device].stream))


cdef void trim_gpus() noexcept nogil:
    cdef int64_t device
    for device in range(1, MAX_GPUS + 1):
        pool = nvidia.gpus[device].pool
        if pool != NULL and gpu_wait(device) == CUDA_SUCCESS and enter_gpu(device) == CUDA_SUCCESS:
            leave_gpu(driver.cuMemPoolTrimTo(pool, 0))


# Copies. The driver may use the host's memory, pinned or not, at any time until the next wait.


cdef inline int copy_bytes(
    int64_t to_device, char* to, int64_t from_device, const char* source, int64_t size
) noexcept nogil:
    """The host's side of it is complete on return, and a GPU's is in its stream's order."""
    if to_device == HOST and from_device == HOST:
        memmove(to, source, size)
        return CUDA_SUCCESS
    return gpu_copy(to_device, to, from_device, source, size) if size else CUDA_SUCCESS


cdef int gpu_copy(
    int64_t to_device, char* to, int64_t from_device, const char* source, int64_t size
) noexcept nogil:
    cdef bint must_wait = to_device == HOST or from_device == HOST
    backlog = backlog_on(to_device) if from_device == HOST else NULL
    if backlog != NULL and size <= STAGING_BYTES - backlog.staged_bytes:
        source = <char*>memcpy(&backlog.staging[backlog.staged_bytes], source, size)
        backlog.staged_bytes += size
        must_wait = False
    status = start_copy(to_device, to, from_device, source, size)
    waited = gpu_wait(to_device or from_device) if must_wait else CUDA_SUCCESS
    return status or waited


cdef int start_copy(
    int64_t to_device, char* to, int64_t from_device, const char* source, int64_t size
) noexcept nogil:
    if size == 0:
        return CUDA_SUCCESS
    backlog = backlog_on(to_device or from_device)
    if backlog != NULL:
        backlog.is_busy = True
    return flush_backlog(backlog) or copy_now(to_device, to, from_device, source, size)


cdef int copy_now(
    int64_t to_device, char* to, int64_t from_device, const char* source, int64_t size
) noexcept nogil:
    device = to_device or from_device
    copy = driver.cuMemcpyHtoDAsync if from_device == HOST else driver.cuMemcpyDtoDAsync
    if to_device == HOST:
        copy = driver.cuMemcpyDtoHAsync
    return enter_gpu(device) or leave_gpu(copy(to, source, size, nvidia.gpus[device].stream))
