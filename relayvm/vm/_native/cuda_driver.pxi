# NVIDIA's driver, opened when a GPU is first needed, and the GPUs that this process uses.
#
# A GPU has one stream and one pool of memory, which last as long as the process, since results
# outlive their machines. All work is in that stream's order, so memory can be freed and reused
# without waiting. A device is HOST, or a GPU's index plus 1. A status is the driver's CUresult.

from posix cimport dlfcn

cdef enum:
    HOST = 0
    MOST_GPUS = 64
    LEAST_DRIVER = 11020  # The first with pools.

    # From cuda.h.
    CUDA_SUCCESS = 0
    CUDA_ERROR_OUT_OF_MEMORY = 2
    CUDA_ERROR_NO_DEVICE = 100
    ATTRIBUTE_CAPABILITY_MAJOR = 75
    ATTRIBUTE_CAPABILITY_MINOR = 76
    ATTRIBUTE_MOST_SHARED_BYTES = 97
    FUNCTION_MOST_SHARED_BYTES = 8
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


cdef struct Driver:  # In the order of driver_functions.
    int (*get_version)(int*) noexcept nogil
    int (*init)(unsigned) noexcept nogil
    int (*get_error_string)(int, const char**) noexcept nogil
    int (*count_devices)(int*) noexcept nogil
    int (*get_device)(int*, int) noexcept nogil
    int (*get_attribute)(int*, int, int) noexcept nogil
    int (*retain_context)(void**, int) noexcept nogil
    int (*push_context)(void*) noexcept nogil
    int (*pop_context)(void**) noexcept nogil
    int (*wait_for_context)() noexcept nogil
    int (*create_stream)(void**, unsigned) noexcept nogil
    int (*wait_for_stream)(void*) noexcept nogil
    int (*create_pool)(void**, PoolProperties*) noexcept nogil
    int (*set_pool_attribute)(void*, int, void*) noexcept nogil
    int (*trim_pool)(void*, size_t) noexcept nogil
    int (*allocate)(char**, size_t, void*, void*) noexcept nogil
    int (*free)(char*, void*) noexcept nogil
    int (*upload)(char*, const char*, size_t, void*) noexcept nogil
    int (*download)(char*, const char*, size_t, void*) noexcept nogil
    int (*copy)(char*, const char*, size_t, void*) noexcept nogil
    int (*load_module)(void**, const void*) noexcept nogil
    int (*unload_module)(void*) noexcept nogil
    int (*get_function)(void**, void*, const char*) noexcept nogil
    int (*set_function_attribute)(void*, int, int) noexcept nogil
    int (*launch)(
        void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void*,
        void**, void**
    ) noexcept nogil


cdef inline const char* driver_functions() noexcept nogil:
    return (
        "cuDriverGetVersion\0cuInit\0cuGetErrorString\0cuDeviceGetCount\0cuDeviceGet\0"
        "cuDeviceGetAttribute\0cuDevicePrimaryCtxRetain\0cuCtxPushCurrent_v2\0cuCtxPopCurrent_v2\0"
        "cuCtxSynchronize\0cuStreamCreate\0cuStreamSynchronize\0cuMemPoolCreate\0"
        "cuMemPoolSetAttribute\0cuMemPoolTrimTo\0cuMemAllocFromPoolAsync\0cuMemFreeAsync\0"
        "cuMemcpyHtoDAsync_v2\0cuMemcpyDtoHAsync_v2\0cuMemcpyDtoDAsync_v2\0cuModuleLoadData\0"
        "cuModuleUnload\0cuModuleGetFunction\0cuFuncSetAttribute\0cuLaunchKernel\0"
    )


cdef struct Gpu:
    void* context
    void* stream
    void* pool  # Set last, so it says that the GPU is open.
    int capability  # As in sm_90.
    int shared_bytes  # The most that a block can have.


cdef struct Cuda:
    int64_t lock
    int version  # 0 until the driver is open.
    int64_t forks
    Driver driver
    Gpu gpus[MOST_GPUS + 1]  # By device.


cdef Cuda nvidia


cdef bint say_status(RelayvmError* error, int status, const char* action) noexcept nogil:
    cdef const char* text = NULL
    if status == USED_BEFORE_FORK:
        return say(error, "CUDA does not survive a fork; create the machine after forking")
    if nvidia.driver.get_error_string(status, &text) != CUDA_SUCCESS:
        text = "unknown error"
    return say(error, "the CUDA driver cannot %s: %s (%d)", action, text, status)


cdef bint succeeds(int status, const char* action, RelayvmError* error) noexcept nogil:
    if status == CUDA_SUCCESS:
        return True
    begin_error(error, RELAYVM_EXECUTION_ERROR)
    return say_status(error, status, action)


cdef bint report_old_driver(RelayvmError* error, int found, int64_t needed) noexcept nogil:
    begin_error(error, RELAYVM_EXECUTION_ERROR)
    say(error, "the NVIDIA driver is too old: it supports CUDA %d.%d", found // 1000, found // 10 % 100)
    return say(error, ", but this needs %ld.%ld; upgrade it", needed // 1000, needed // 10 % 100)


# Opening


cdef bint open_gpu(int64_t index, RelayvmError* error) noexcept nogil:
    if nvidia.version and nvidia.forks != depot.forks:
        return succeeds(USED_BEFORE_FORK, "", error)
    lock(&nvidia.lock)
    cdef bint is_open = (nvidia.version or open_driver(error)) and open_device(index, error)
    unlock(&nvidia.lock)
    return is_open


cdef bint open_driver(RelayvmError* error) noexcept nogil:
    cdef int version = 0
    library = dlfcn.dlopen("libcuda.so.1", dlfcn.RTLD_NOW)
    if library == NULL:
        begin_error(error, RELAYVM_EXECUTION_ERROR)
        return say(error, "there is no NVIDIA driver (%s); install it, or compile for llvm", dlfcn.dlerror())
    name, functions = driver_functions(), <void**>&nvidia.driver
    cdef const char* missing = NULL
    while name[0]:
        functions[0] = dlfcn.dlsym(library, name)
        missing = name if functions[0] == NULL else missing
        name += strlen(name) + 1
        functions += 1
    if nvidia.driver.get_version != NULL and nvidia.driver.get_version(&version) == CUDA_SUCCESS:
        if version < LEAST_DRIVER:
            return report_old_driver(error, version, LEAST_DRIVER)
    if missing != NULL or version == 0:
        return report(error, RELAYVM_EXECUTION_ERROR, "libcuda.so.1 is not a whole NVIDIA driver")
    status = nvidia.driver.init(0)
    if status == CUDA_ERROR_NO_DEVICE:
        return report(error, RELAYVM_EXECUTION_ERROR, "there is no GPU, or none is visible")
    if not succeeds(status, "start", error):
        return False
    nvidia.version, nvidia.forks = version, depot.forks
    return True


cdef bint open_device(int64_t index, RelayvmError* error) noexcept nogil:
    cdef int count = 0, handle, major, minor
    driver = &nvidia.driver
    if not succeeds(driver.count_devices(&count), "count the GPUs", error):
        return False
    if not 0 <= index < min(count, <int>MOST_GPUS):
        begin_error(error, RELAYVM_EXECUTION_ERROR)
        return say(error, "there is no GPU cuda(%ld): the driver sees %d", index, count)
    gpu = &nvidia.gpus[index + 1]
    if gpu.pool != NULL:
        return True
    status = (
        driver.get_device(&handle, index)
        or driver.get_attribute(&major, ATTRIBUTE_CAPABILITY_MAJOR, handle)
        or driver.get_attribute(&minor, ATTRIBUTE_CAPABILITY_MINOR, handle)
        or driver.get_attribute(&gpu.shared_bytes, ATTRIBUTE_MOST_SHARED_BYTES, handle)
        or driver.retain_context(&gpu.context, handle)
        or driver.push_context(gpu.context)
    )
    if status == CUDA_SUCCESS:
        gpu.capability = 10 * major + minor
        status = leave_gpu(create_stream_and_pool(gpu, index))
    return succeeds(status, "open the GPU", error)


cdef int create_stream_and_pool(Gpu* gpu, int index) noexcept nogil:
    cdef PoolProperties properties
    cdef void* pool = NULL
    cdef uint64_t keep_all = <uint64_t>-1  # Otherwise each wait gives the memory back.
    memset(&properties, 0, sizeof(properties))
    properties.allocation_type = ALLOCATION_PINNED
    properties.location_type, properties.location = LOCATION_DEVICE, index
    status = (
        nvidia.driver.create_stream(&gpu.stream, STREAM_NON_BLOCKING)
        or nvidia.driver.create_pool(&pool, &properties)
        or nvidia.driver.set_pool_attribute(pool, POOL_RELEASE_THRESHOLD, &keep_all)
    )
    gpu.pool = pool if status == CUDA_SUCCESS else NULL
    return status


# Using one. The calling thread's own context is put back after each call.


cdef inline int enter_gpu(int64_t device) noexcept nogil:
    if nvidia.forks != depot.forks:
        return USED_BEFORE_FORK
    return nvidia.driver.push_context(nvidia.gpus[device].context)


cdef inline int leave_gpu(int status) noexcept nogil:
    cdef void* context
    popped = nvidia.driver.pop_context(&context)
    return status or popped


cdef int gpu_wait(int64_t device) noexcept nogil:
    return enter_gpu(device) or leave_gpu(nvidia.driver.wait_for_stream(nvidia.gpus[device].stream))


cdef int gpu_allocate(int64_t device, int64_t size, char** data) noexcept nogil:
    gpu = &nvidia.gpus[device]
    size = max(size, <int64_t>1)  # An empty tensor has an address too.
    status = enter_gpu(device) or leave_gpu(nvidia.driver.allocate(data, size, gpu.pool, gpu.stream))
    if status:
        data[0] = NULL
    return status


cdef void gpu_free(int64_t device, char* data, bint is_lent) noexcept nogil:
    """Freeing has nobody to report to. What makes it fail makes the next call fail too."""
    if enter_gpu(device) == CUDA_SUCCESS:
        if is_lent:
            nvidia.driver.wait_for_context()
        leave_gpu(nvidia.driver.free(data, nvidia.gpus[device].stream))


cdef inline int copy_bytes(
    int64_t to_device, char* to, int64_t from_device, const char* source, int64_t size
) noexcept nogil:
    """A copy to the host is complete on return, and one to a GPU is in its stream's order."""
    if to_device == HOST and from_device == HOST:
        memmove(to, source, size)
        return CUDA_SUCCESS
    return gpu_copy(to_device, to, from_device, source, size) if size else CUDA_SUCCESS


cdef int gpu_copy(
    int64_t to_device, char* to, int64_t from_device, const char* source, int64_t size
) noexcept nogil:
    driver, device = &nvidia.driver, to_device or from_device
    stream = nvidia.gpus[device].stream
    if to_device == HOST:
        return enter_gpu(device) or leave_gpu(
            driver.download(to, source, size, stream) or driver.wait_for_stream(stream)
        )
    copy = driver.upload if from_device == HOST else driver.copy
    return enter_gpu(device) or leave_gpu(copy(to, source, size, stream))


cdef void trim_gpus() noexcept nogil:
    cdef int64_t device
    for device in range(1, MOST_GPUS + 1):
        pool = nvidia.gpus[device].pool
        if pool != NULL and gpu_wait(device) == CUDA_SUCCESS and enter_gpu(device) == CUDA_SUCCESS:
            leave_gpu(nvidia.driver.trim_pool(pool, 0))
