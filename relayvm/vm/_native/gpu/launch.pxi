# A run's work on its GPU. The host runs ahead, and waits only where it needs a value.
#
# So a kernel's fault is noticed at the next wait, before anything that it spoiled is read.

cdef enum:
    MAX_BLOCKS = 0x7FFFFFFF
    MAX_GPU_WORDS = MAX_PARAMETERS - 2  # Of arguments, or of results.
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
    place = run.report if results.count or faults.count else NULL
    status = status or start_kernel(run, kernel, blocks, shared_bytes, place, faults.items - 1, args)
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
    if run.report != NULL:
        return CUDA_SUCCESS
    device = run.machine.gpu.device
    # A literal outlasts the copy. No launch that is held back knows this memory, so none is awaited.
    return gpu_allocate(device, sizeof(Report), <char**>&run.report) or copy_now(
        device, <char*>run.report, HOST, b"\0\0\0\0\0\0\0\0", sizeof(int64_t)
    )


cdef int start_kernel(
    Run* run,
    int64_t kernel,
    int64_t blocks,
    int64_t shared_bytes,
    int64_t* report,
    int64_t* faults,
    Words args,
) noexcept nogil:
    backlog = <Backlog*>thread_backlog
    launch = add_launch(backlog, faults, 2 + args.count)
    launch.function = run.machine.gpu.functions[kernel]
    launch.blocks, launch.shared_bytes = blocks, shared_bytes
    parameters = parameters_of(launch)
    parameters[0], parameters[1] = <int64_t>report, <int64_t>faults
    cdef bint may_wait = backlog.graphs.is_on
    for index in range(args.count):
        value = run.registers[args.items[index]]
        parameters[2 + index] = value.bits
        may_wait = may_wait and not may_be_freed_elsewhere(value)
    return backlog.status if may_wait else flush_backlog(backlog)


cdef inline bint may_be_freed_elsewhere(Value value) noexcept nogil:
    """Another thread's free would not queue behind this run's launches."""
    owner = tensor_of(value).owner if tag_of(value) == TENSOR else NULL
    return owner != NULL and owner.header.is_shared


# Waiting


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


cdef Step await_gpu(Run* run) noexcept nogil:
    cdef Report report
    if run.may_have_fault:
        return read_report(run, &report, 0)
    status = wait_if_busy(<Backlog*>thread_backlog)
    return fail_driver(run, status, "run a kernel") if status else NEXT


# Moving tensors


cdef Step move_to_device(Run* run, Value* place, int64_t device) noexcept nogil:
    """Replaces a tensor by its copy on `device`. Any other value stays as it is."""
    cdef bint is_arriving = False
    if start_move(run, place, device, &is_arriving) == FAILED:
        return FAILED
    return await_gpu(run) if is_arriving else NEXT


cdef Step start_move(Run* run, Value* place, int64_t device, bint* is_arriving) noexcept nogil:
    """Sets `is_arriving` if the host must wait before it reads the copy."""
    if not is_tensor(place[0]) or tensor_of(place[0]).header.device == device:
        return NEXT
    tensor, program = tensor_of(place[0]), &run.machine.gpu
    origin, size = tensor.header.device, data_bytes(tensor)
    other = device if origin == HOST or origin == program.device else <int64_t>origin
    if other != HOST and other != program.device:
        return fail(run, "a tensor is on cuda(%ld), not on this GPU", other - 1)
    mirror = mirror_of(program, run.exe, tensor)
    if mirror != NULL:
        moved = new_view(run.heap, tensor.dtype, shape_of(tensor), tensor.count, mirror, NULL)
        if moved != NULL:
            moved.header.device = device
        return write_tensor(run, place, moved)
    moved = new_tensor_on(run.heap, device, tensor.dtype, shape_of(tensor), tensor.count, size)
    if moved == NULL:
        return fail_allocation(run)
    is_arriving[0] = device == HOST
    # An input, which has no owner, stays as it is until the run's last wait.
    if is_arriving[0] or tensor.owner == NULL:
        status = start_copy(device, moved.data, origin, tensor.data, size)
    else:
        status = copy_bytes(device, moved.data, origin, tensor.data, size)
    write_tensor(run, place, moved)
    return after_copy(run, status)


# Ending


cdef Step finish_on_gpu(Run* run) noexcept nogil:
    """Puts the results where the host expects them, and waits until they are there."""
    cdef Value* results = &run.result
    cdef int64_t count = 1
    cdef bint is_arriving
    if tag_of(run.result) == TUPLE and not object_of(run.result).is_shared:
        results, count = fields_of(record_of(run.result)), record_of(run.result).count
    for index in range(count):
        if start_move(run, results + index, run.machine.result_device, &is_arriving) == FAILED:
            return FAILED
    return FAILED if await_gpu(run) == FAILED else FINISHED


cdef Step clear_backlog(Run* run, Step step) noexcept nogil:
    """It waits at a pause too, since the host may abandon the run and free its inputs."""
    if step == FINISHED:
        step = finish_on_gpu(run)
    status = wait_if_busy(<Backlog*>thread_backlog)
    return fail_driver(run, status, "run a kernel") if status and step != FAILED else step


cdef void close_gpu_run(Run* run) noexcept nogil:
    if run.report != NULL:
        gpu_free(run.machine.gpu.device, <char*>run.report, False)
