# An executable's kernels and constants on one GPU.

cdef enum:  # The Tegras that share a major architecture with other GPUs.
    ORIN = 87
    THOR = 101  # As CUDA 12 numbers it.


cdef struct GpuProgram:
    int64_t device  # HOST if there is none.
    void* module
    void** functions  # For each row of the kernel table.
    char* constants  # A mirror of the image's pool, so that no constant is ever copied again.
    GraphCache graphs


cdef bint load_gpu_program(
    GpuProgram* program, Executable* exe, int64_t index, RelayvmError* error
) noexcept nogil:
    """The caller must unload the program even if this fails."""
    if not open_gpu(index, error):
        return False
    program.device = device = index + 1
    row = choose_module(exe, nvidia.gpus[device].capability, error)
    if row == NULL:
        return False
    program.functions = <void**>allocate_zeros(exe.counts[SECTION_KERNELS] + 1, sizeof(void*))
    if program.functions == NULL:
        return report_system(error, ENOMEM)
    status = enter_gpu(device) or leave_gpu(load_kernels(program, exe, row))
    if not check_status(status, "load the kernels", error):
        return False
    status = (
        gpu_allocate(device, pool_bytes(exe), &program.constants)
        or start_copy(device, program.constants, HOST, pool_of(exe), pool_bytes(exe))
        or gpu_wait(device)
    )
    return check_status(status, "upload the constants", error)


cdef DeviceModuleRow* choose_module(
    Executable* exe, int capability, RelayvmError* error
) noexcept nogil:
    for index in range(exe.counts[SECTION_DEVICE_MODULES]):
        row = &exe.tables.device_modules[index]
        if fits_gpu(row, capability):
            if nvidia.version >= row.driver:
                return row
            report_old_driver(error, nvidia.version, row.driver)
            if nvidia.version // 1000 == row.driver // 1000:  # That is enough for a cubin.
                say(error, ', or compile for "cuda -arch=sm_%d"', capability)
            return NULL
    report(error, RELAYVM_FORMAT_ERROR, "the executable has no code for this GPU; ")
    say(error, 'compile it for "cuda -arch=sm_%d"', capability)
    return NULL


cdef bint fits_gpu(DeviceModuleRow* row, int capability) noexcept nogil:
    """A cubin runs on later GPUs of its major architecture only, unless either is a Tegra."""
    if row.is_ptx:
        return row.architecture <= capability
    if row.architecture in (ORIN, THOR) or capability in (ORIN, THOR):
        return row.architecture == capability
    return row.architecture <= capability and row.architecture // 10 == capability // 10


cdef int load_kernels(GpuProgram* program, Executable* exe, DeviceModuleRow* row) noexcept nogil:
    cdef char name[32]
    cdef void* module = NULL
    shared_bytes = nvidia.gpus[program.device].shared_bytes
    status = driver.cuModuleLoadData(&module, exe.tables.device_code + row.offset)
    program.module = module if status == CUDA_SUCCESS else NULL
    for index in range(exe.counts[SECTION_KERNELS]):
        if status == CUDA_SUCCESS and exe.tables.kernels[index].device != HOST:
            snprintf(name, sizeof(name), "k%ld", exe.tables.kernels[index].offset)
            function = &program.functions[index]
            # Unless it asks, a kernel gets at most 48 KB of shared memory.
            status = driver.cuModuleGetFunction(function, module, name) or (
                driver.cuFuncSetAttribute(function[0], FUNCTION_MAX_SHARED_BYTES, shared_bytes)
            )
    return status


cdef void forget_graphs(GpuProgram* program) noexcept nogil:
    if program.graphs.is_on and enter_gpu(program.device) == CUDA_SUCCESS:
        shrink_graph_cache(&program.graphs, 0)
        leave_gpu(CUDA_SUCCESS)


cdef void unload_gpu_program(GpuProgram* program) noexcept nogil:
    forget_graphs(program)
    if program.constants != NULL:
        gpu_free(program.device, program.constants, False)
    if program.module != NULL and enter_gpu(program.device) == CUDA_SUCCESS:
        leave_gpu(driver.cuModuleUnload(program.module))
    free(program.functions)
    memset(program, 0, sizeof(GpuProgram))


cdef char* mirror_of(GpuProgram* program, Executable* exe, Tensor* tensor) noexcept nogil:
    """Where a constant's data is on the other device, or NULL for any other tensor."""
    cdef bint is_on_host = tensor.header.device == HOST
    offset = tensor.data - (pool_of(exe) if is_on_host else program.constants)
    if tensor.owner != NULL or not 0 <= offset < pool_bytes(exe):
        return NULL
    return (program.constants if is_on_host else pool_of(exe)) + offset
