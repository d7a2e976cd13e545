# A run's work on its GPU. The host runs ahead, and waits only where it needs a value.
#
# So a kernel's fault is noticed at the next wait, before anything that it spoiled is read.

cdef enum:
    MAX_BLOCKS = 0x7FFFFFFF
    MAX_GPU_WORDS = 510  # Of arguments, in the 4 KB that parameters may take, or of results.
    GPU_LAUNCH_FUEL = 8192


cdef struct Report:
    int64_t status
    int64_t* faults  # The list in the instruction that launched the kernel.
    int64_t details[DETAILS]
    int64_t results[MAX_GPU_WORDS]


cdef inline int64_t report_bytes(int64_t results) noexcept nogil:
    return sizeof(Report) - (MAX_GPU_WORDS - results) * sizeof(int64_t)


cdef inline int64_t actual_device(Run* run, int64_t device) noexcept nogil:
    return HOST if device == HOST else run.machine.gpu.device


cdef inline Step after_copy(Run* run, int status) noexcept nogil:
    return fail_driver(run, status, "copy a tensor") if status else NEXT


cdef Step launch_on_gpu(
    Run* run,
    int64_t kernel,
    int64_t blocks,
    int64_t shared_bytes,
    Words args,
    Words results,
    Words faults,
) noexcept nogil:
    cdef Report report
    if blocks > MAX_BLOCKS or max(args.count, results.count) > MAX_GPU_WORDS:
        return fail(run, "a kernel of %ld blocks and %ld arguments is too large", blocks, args.count)
    if run.recording != NULL:
        run.recording.launch_start = seconds_now()
    cdef bint is_awaited = results.count or run.recording != NULL
    status = open_report(run) if is_awaited or faults.count else CUDA_SUCCESS
    status = status or start_kernel(run, kernel, blocks, shared_bytes, args, faults.items - 1)
    if status:
        return fail_driver(run, status, "launch a kernel")
    run.may_have_fault |= faults.count > 0
    if is_awaited and read_report(run, &report, results.count) == FAILED:
        return FAILED
    if run.recording != NULL:
        record_launch(run, 1, 1)
    dtypes = items_at(run.exe, run.exe.tables.kernels[kernel].results)
    for index in range(results.count):
        result = scalar(dtypes.items[index], report.results[index])
        write_register(run, run.registers + results.items[index], result)
    return spend_fuel(run, GPU_LAUNCH_FUEL, NEXT)


cdef int open_report(Run* run) noexcept nogil:
    cdef int64_t no_fault = 0
    if run.report != NULL:
        return CUDA_SUCCESS
    device = run.machine.gpu.device
    # The driver has taken what it uploads from ordinary memory by the time it returns.
    return gpu_allocate(device, sizeof(Report), <char**>&run.report) or copy_bytes(
        device, <char*>run.report, HOST, <char*>&no_fault, sizeof(no_fault)
    )


cdef int start_kernel(
    Run* run, int64_t kernel, int64_t blocks, int64_t shared_bytes, Words args, int64_t* faults
) noexcept nogil:
    cdef void* parameters[MAX_GPU_WORDS + 2]
    parameters[0], parameters[1] = &run.report, &faults
    for index in range(args.count):
        parameters[2 + index] = &run.registers[args.items[index]].bits
    program = &run.machine.gpu
    function, stream = program.functions[kernel], nvidia.gpus[program.device].stream
    return enter_gpu(program.device) or leave_gpu(
        driver.cuLaunchKernel(
            function, blocks, 1, 1, THREADS_PER_BLOCK, 1, 1, shared_bytes, stream, parameters, NULL
        )
    )


cdef Step read_report(Run* run, Report* report, int64_t results) noexcept nogil:
    """Waits for the GPU, and fails the run if a kernel has failed."""
    device = run.machine.gpu.device
    status = copy_bytes(HOST, <char*>report, device, <char*>run.report, report_bytes(results))
    if status:
        return fail_driver(run, status, "run a kernel")
    run.may_have_fault = False
    if report.status == 0:
        return NEXT
    return fail_in_kernel(run, report.status, &report.details[0], list_at(report.faults))


cdef Step check_for_fault(Run* run) noexcept nogil:
    cdef Report report
    return read_report(run, &report, 0) if run.may_have_fault else NEXT


cdef Step move_to_device(Run* run, Value* place, int64_t device) noexcept nogil:
    """Replaces a tensor by its copy on `device`. Any other value stays as it is."""
    cdef int status
    if not is_tensor(place[0]) or tensor_of(place[0]).header.device == device:
        return NEXT
    tensor, program = tensor_of(place[0]), &run.machine.gpu
    if tensor.header.device != HOST and tensor.header.device != program.device:
        return fail(run, "a tensor is on cuda(%d), not on this GPU", tensor.header.device - 1)
    mirror = mirror_of(program, run.exe, tensor)
    if mirror != NULL:
        moved = new_view(run.heap, tensor.dtype, shape_of(tensor), tensor.count, mirror, NULL)
        if moved != NULL:
            moved.header.device = device
        return write_tensor(run, place, moved)
    if device == HOST and check_for_fault(run) == FAILED:
        return FAILED
    moved = copy_to_device(run.heap, tensor, device, &status)
    return after_copy(run, status) if status else write_tensor(run, place, moved)


cdef Step finish_on_gpu(Run* run) noexcept nogil:
    """Puts the results where the host expects them, and waits until they are there."""
    cdef Value* results = &run.result
    cdef int64_t count = 1
    if tag_of(run.result) == TUPLE and not object_of(run.result).is_shared:
        results, count = fields_of(record_of(run.result)), record_of(run.result).count
    for index in range(count):
        if move_to_device(run, results + index, run.machine.result_device) == FAILED:
            return FAILED
    if run.may_have_fault:
        return FAILED if check_for_fault(run) == FAILED else FINISHED
    status = gpu_wait(run.machine.gpu.device)
    return fail_driver(run, status, "run a kernel") if status else FINISHED


cdef void close_gpu_run(Run* run) noexcept nogil:
    if tag_of(run.result) == EMPTY:  # It was cut short, and kernels may still read its inputs.
        gpu_wait(run.machine.gpu.device)
    if run.report != NULL:
        gpu_free(run.machine.gpu.device, <char*>run.report, False)
