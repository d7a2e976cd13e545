# NVIDIA's driver, opened when a GPU is first needed, and the GPUs that this process uses.
#
# A GPU has one stream and one pool of memory, which last as long as the process, since results
# outlive their machines. All work is in that stream's order, so memory can be freed and reused
# without waiting. A device is HOST, or a GPU's index plus 1. A status is the driver's CUresult.

cdef enum:
    HOST = 0
    MAX_GPUS = 64
    MIN_DRIVER = 11020  # The first version with memory pools.

    # From cuda.h.
    CUDA_SUCCESS = 0
    CUDA_ERROR_OUT_OF_MEMORY = 2
    CUDA_ERROR_NO_DEVICE = 100
    ATTRIBUTE_CAPABILITY_MAJOR = 75
    ATTRIBUTE_CAPABILITY_MINOR = 76
    ATTRIBUTE_MAX_SHARED_BYTES = 97
    FUNCTION_MAX_SHARED_BYTES = 8
    STREAM_NON_BLOCKING = 1
    ALLOCATION_PINNED = 1
    LOCATION_DEVICE = 1
    POOL_RELEASE_THRESHOLD = 4

    USED_BEFORE_FORK = -1  # A status of our own.


cdef struct PoolProperties:
    int allocation_type
    int handle_types
    int location_type
    int location
    char unused[72]


cdef struct Gpu:
    void* context
    void* stream
    void* pool  # Set last, so it also says that the GPU is open.
    int capability  # As in sm_90.
    int shared_bytes  # The maximum for one block.


cdef struct Cuda:
    int64_t lock
    int version  # 0 until the driver is open.
    void* library
    bint has_graphs
    int64_t process  # Which one opened it, as its forks plus 1.
    Gpu gpus[MAX_GPUS + 1]  # By device.


cdef Cuda nvidia
cdef Driver driver  # The driver's functions, which generate.py lists.


cdef bint say_status(RelayvmError* error, int status, const char* action) noexcept nogil:
    cdef const char* text = NULL
    if status == USED_BEFORE_FORK:
        return say(error, "CUDA does not survive a fork; create the machine after forking")
    if driver.cuGetErrorString(status, &text) != CUDA_SUCCESS:
        text = "unknown error"
    return say(error, "the CUDA driver cannot %s: %s (%d)", action, text, status)


cdef bint check_status(int status, const char* action, RelayvmError* error) noexcept nogil:
    if status == CUDA_SUCCESS:
        return True
    begin_error(error, RELAYVM_EXECUTION_ERROR)
    return say_status(error, status, action)


cdef bint report_old_driver(RelayvmError* error, int found, int64_t needed) noexcept nogil:
    report(error, RELAYVM_EXECUTION_ERROR, "the NVIDIA driver is too old: ")
    say(error, "it supports CUDA %d.%d", found // 1000, found // 10 % 100)
    return say(error, ", but this needs %ld.%ld; upgrade it", needed // 1000, needed // 10 % 100)


# Opening a GPU


cdef bint open_gpu(int64_t index, RelayvmError* error) noexcept nogil:
    # This comes before the lock, which a thread of the parent may have held at the fork.
    if load_atomic(&nvidia.process) not in (0, depot.forks + 1):
        return check_status(USED_BEFORE_FORK, "", error)
    lock(&nvidia.lock)
    cdef bint is_open = (nvidia.version or open_driver(error)) and open_device(index, error)
    unlock(&nvidia.lock)
    return is_open


cdef bint open_driver(RelayvmError* error) noexcept nogil:
    cdef int version = 0
    library = dlfcn.dlopen("libcuda.so.1", dlfcn.RTLD_NOW)
    if library == NULL:
        report(error, RELAYVM_EXECUTION_ERROR, "there is no NVIDIA driver (%s); ", dlfcn.dlerror())
        return say(error, "install it, or compile for llvm")
    is_whole = fill_driver(&driver, library)
    if driver.cuDriverGetVersion != NULL and driver.cuDriverGetVersion(&version) == CUDA_SUCCESS:
        if version < MIN_DRIVER:
            return report_old_driver(error, version, MIN_DRIVER)
    if not is_whole or version == 0:
        return report(error, RELAYVM_EXECUTION_ERROR, "libcuda.so.1 is not a whole NVIDIA driver")
    status = driver.cuInit(0)
    if status == CUDA_ERROR_NO_DEVICE:
        return report(error, RELAYVM_EXECUTION_ERROR, "there is no GPU, or none is visible")
    if not check_status(status, "start", error):
        return False
    nvidia.version, nvidia.library = version, library
    store_atomic(&nvidia.process, depot.forks + 1)
    return True


cdef bint open_device(int64_t index, RelayvmError* error) noexcept nogil:
    cdef int count = 0, handle, major, minor
    if not check_status(driver.cuDeviceGetCount(&count), "count the GPUs", error):
        return False
    if not 0 <= index < min(count, <int>MAX_GPUS):
        begin_error(error, RELAYVM_EXECUTION_ERROR)
        return say(error, "there is no GPU cuda(%ld): the driver sees %d", index, count)
    gpu = &nvidia.gpus[index + 1]
    if gpu.pool != NULL:
        return True
    status = (
        driver.cuDeviceGet(&handle, index)
        or driver.cuDeviceGetAttribute(&major, ATTRIBUTE_CAPABILITY_MAJOR, handle)
        or driver.cuDeviceGetAttribute(&minor, ATTRIBUTE_CAPABILITY_MINOR, handle)
        or driver.cuDeviceGetAttribute(&gpu.shared_bytes, ATTRIBUTE_MAX_SHARED_BYTES, handle)
        or driver.cuDevicePrimaryCtxRetain(&gpu.context, handle)
        or driver.cuCtxPushCurrent(gpu.context)
    )
    if status == CUDA_SUCCESS:
        gpu.capability = 10 * major + minor
        status = leave_gpu(create_stream_and_pool(gpu, index))
    return check_status(status, "open the GPU", error)


cdef int create_stream_and_pool(Gpu* gpu, int index) noexcept nogil:
    cdef PoolProperties properties
    cdef void* pool = NULL
    cdef uint64_t keep_all = <uint64_t>-1  # Otherwise each wait gives the memory back.
    memset(&properties, 0, sizeof(properties))
    properties.allocation_type = ALLOCATION_PINNED
    properties.location_type, properties.location = LOCATION_DEVICE, index
    status = (
        driver.cuStreamCreate(&gpu.stream, STREAM_NON_BLOCKING)
        or driver.cuMemPoolCreate(&pool, &properties)
        or driver.cuMemPoolSetAttribute(pool, POOL_RELEASE_THRESHOLD, &keep_all)
    )
    gpu.pool = pool if status == CUDA_SUCCESS else NULL
    return status


# Using a GPU. The calling thread's own context is put back after each call.


cdef inline int enter_gpu(int64_t device) noexcept nogil:
    if nvidia.process != depot.forks + 1:
        return USED_BEFORE_FORK
    return driver.cuCtxPushCurrent(nvidia.gpus[device].context)


cdef inline int leave_gpu(int status) noexcept nogil:
    cdef void* context
    popped = driver.cuCtxPopCurrent(&context)
    return status or popped
