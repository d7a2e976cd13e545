# The functions of relayvm.h.

cdef extern from "relayvm.h":
    ctypedef struct RelayvmExecutable
    ctypedef struct RelayvmMachine

    ctypedef struct RelayvmEntry:
        const char* name
        int64_t inputs
        int64_t outputs

    ctypedef struct RelayvmPort:
        const char* name
        int is_tensor
        DLDataType dtype
        int64_t rank
        const int64_t* shape

    ctypedef struct RelayvmOptions:
        int64_t threads
        int64_t memory_limit
        double timeout


# Loading


cdef public RelayvmStatus relayvm_load_file(
    const char* path, int verify, RelayvmExecutable** executable, RelayvmError* error
) noexcept nogil:
    executable[0] = <RelayvmExecutable*>load_file(path, verify, False, error)
    return error.status


cdef public RelayvmStatus relayvm_load_mapped(
    const char* path, int verify, RelayvmExecutable** executable, RelayvmError* error
) noexcept nogil:
    executable[0] = <RelayvmExecutable*>load_file(path, verify, True, error)
    return error.status


cdef public RelayvmStatus relayvm_load_bytes(
    const void* data, int64_t size, int verify, RelayvmExecutable** executable, RelayvmError* error
) noexcept nogil:
    executable[0] = <RelayvmExecutable*>load_bytes(data, size, verify, False, error)
    return error.status


cdef public void relayvm_free_executable(RelayvmExecutable* executable) noexcept nogil:
    free_executable(<Executable*>executable)


# Signatures


cdef Words output_types(Executable* exe, EntryRow* entry) noexcept nogil:
    result = &exe.tables.types[entry.result]
    return items_at(exe, result.parts) if result.kind == TYPE_TUPLE else Words(1, &entry.result)


cdef bint describe_port(
    Executable* exe, Words names, Words types, int64_t index, RelayvmPort* port
) noexcept nogil:
    if not 0 <= index < types.count:
        return False
    row = &exe.tables.types[types.items[index]]
    memset(port, 0, sizeof(RelayvmPort))
    port.name = string_at(exe, names.items[index])
    if row.kind == TYPE_TENSOR:
        port.is_tensor = True
        port.dtype = dtype_to_dlpack(row.dtype)
        port.rank = items_at(exe, row.shape).count
        port.shape = items_at(exe, row.shape).items
    return True


cdef public int relayvm_get_entry(
    RelayvmExecutable* executable, int64_t index, RelayvmEntry* entry
) noexcept nogil:
    exe = <Executable*>executable
    if not 0 <= index < exe.counts[SECTION_ENTRIES]:
        return False
    row = &exe.tables.entries[index]
    entry.name = string_at(exe, row.name)
    entry.inputs = items_at(exe, row.input_types).count
    entry.outputs = output_types(exe, row).count
    return True


cdef public int relayvm_get_input(
    RelayvmExecutable* executable, const char* entry, int64_t index, RelayvmPort* port
) noexcept nogil:
    exe = <Executable*>executable
    row = find_entry(exe, entry)
    return row != NULL and describe_port(
        exe, items_at(exe, row.input_names), items_at(exe, row.input_types), index, port
    )


cdef public int relayvm_get_output(
    RelayvmExecutable* executable, const char* entry, int64_t index, RelayvmPort* port
) noexcept nogil:
    exe = <Executable*>executable
    row = find_entry(exe, entry)
    return row != NULL and describe_port(
        exe, items_at(exe, row.output_names), output_types(exe, row), index, port
    )


cdef public const char* relayvm_size_name(
    RelayvmExecutable* executable, int64_t size
) noexcept nogil:
    exe = <Executable*>executable
    if FIRST_SYMBOL - exe.counts[SECTION_SYMBOLS] < size <= FIRST_SYMBOL:
        return symbol_name(exe, size)
    return NULL


# Running


cdef public RelayvmStatus relayvm_create_machine(
    RelayvmExecutable* executable,
    const RelayvmOptions* options,
    RelayvmMachine** machine,
    RelayvmError* error,
) noexcept nogil:
    cdef RelayvmOptions chosen = RelayvmOptions(0, 0, 0)
    machine[0] = NULL
    if options != NULL:
        chosen = options[0]
    if not (chosen.threads >= 0 and chosen.memory_limit >= 0 and chosen.timeout >= 0):
        report(error, RELAYVM_INPUT_ERROR, "threads, memory_limit and timeout must not be negative")
        return error.status
    created = <Machine*>allocate_zeros(1, sizeof(Machine))
    if created == NULL:
        report_system(error, ENOMEM)
        return error.status
    exe = <Executable*>executable
    init_machine(created, exe, chosen.threads, chosen.memory_limit, chosen.timeout)
    if needs_gpu(exe) and not load_gpu_program(&created.gpu, exe, 0, error):
        relayvm_free_machine(<RelayvmMachine*>created)
        return error.status
    machine[0] = <RelayvmMachine*>created
    begin_error(error, RELAYVM_OK)
    return RELAYVM_OK


cdef public void relayvm_free_machine(RelayvmMachine* machine) noexcept nogil:
    if machine != NULL:
        close_machine(<Machine*>machine)
        free(machine)


cdef public void relayvm_trim() noexcept nogil:
    trim_memory()
    trim_gpus()


cdef public RelayvmStatus relayvm_run(
    RelayvmMachine* machine,
    const char* entry,
    const DLTensor* inputs,
    int64_t input_count,
    DLManagedTensorVersioned** outputs,
    int64_t output_count,
    RelayvmError* error,
) noexcept nogil:
    cdef Run run
    for index in range(output_count):
        outputs[index] = NULL
    row = fitting_entry((<Machine*>machine).exe, entry, input_count, output_count, error)
    if row != NULL:
        if run_entry(&run, <Machine*>machine, row, <DLTensor*>inputs, error):
            export_outputs(&run, outputs, output_count)
        close_run(&run)
    if error.status != RELAYVM_OK:
        delete_outputs(outputs, output_count)
    return error.status


cdef public RelayvmStatus relayvm_run_into(
    RelayvmMachine* machine,
    const char* entry,
    const DLTensor* inputs,
    int64_t input_count,
    const DLTensor* outputs,
    int64_t output_count,
    RelayvmError* error,
) noexcept nogil:
    cdef Run run
    exe = (<Machine*>machine).exe
    row = fitting_entry(exe, entry, input_count, output_count, error)
    if row != NULL and check_buffers(exe, row, <DLTensor*>inputs, <DLTensor*>outputs, error):
        if run_entry(&run, <Machine*>machine, row, <DLTensor*>inputs, error):
            fill_buffers(&run, row, <DLTensor*>outputs)
        close_run(&run)
    return error.status


cdef EntryRow* fitting_entry(
    Executable* exe, const char* name, int64_t inputs, int64_t outputs, RelayvmError* error
) noexcept nogil:
    begin_error(error, RELAYVM_OK)
    row = find_entry(exe, name)
    if row == NULL:
        report(error, RELAYVM_INPUT_ERROR, 'the executable has no function "%s"', name)
        return NULL
    return row if fits_signature(exe, row, inputs, outputs, error) else NULL


cdef bint run_entry(
    Run* run, Machine* machine, EntryRow* entry, DLTensor* inputs, RelayvmError* error
) noexcept nogil:
    """Close the run even if this fails."""
    return (
        open_run(run, machine, entry.function, error)
        and import_inputs(run, entry, inputs)
        and check_entry(run, entry)
        and run_to_end(run)
    )


cdef bint fits_signature(
    Executable* exe, EntryRow* entry, int64_t inputs, int64_t outputs, RelayvmError* error
) noexcept nogil:
    name = string_at(exe, entry.name)
    needed = items_at(exe, entry.input_types).count
    types = output_types(exe, entry)
    if inputs != needed or outputs != types.count:
        begin_error(error, RELAYVM_INPUT_ERROR)
        say(error, "%s has %ld inputs and %ld outputs", name, needed, types.count)
        return say(error, ", but was given %ld and %ld", inputs, outputs)
    for index in range(types.count):
        if exe.tables.types[types.items[index]].kind != TYPE_TENSOR:
            return report(error, RELAYVM_INPUT_ERROR, "output %ld is not a tensor", index)
    return True


cdef bint import_inputs(Run* run, EntryRow* entry, DLTensor* inputs) noexcept nogil:
    names = items_at(run.exe, entry.input_names)
    for index in range(names.count):
        name = string_at(run.exe, names.items[index])
        if not import_dlpack(run, name, &inputs[index], &run.registers[index]):
            return False
    return True


cdef bint run_to_end(Run* run) noexcept nogil:
    step = resume(run)
    while step == PAUSED:
        step = resume(run)
    return step == FINISHED


cdef Value* flat_results(Run* run, int64_t count) noexcept nogil:
    """The run's `count` tensors or scalars. If it has not given those, it fails."""
    cdef Value* values = &run.result
    cdef int64_t available = 1
    if tag_of(run.result) == TUPLE:
        values = fields_of(record_of(run.result))
        available = record_of(run.result).count
    for index in range(count):
        if index >= available or not (is_tensor(values[index]) or tag_of(values[index]) == SCALAR):
            fail_operand(run, "the declared result")
            return NULL
    return values


cdef Step export_outputs(
    Run* run, DLManagedTensorVersioned** outputs, int64_t count
) noexcept nogil:
    values = flat_results(run, count)
    if values == NULL:
        return FAILED
    for index in range(count):
        outputs[index] = export_dlpack(values[index])
        if outputs[index] == NULL:
            fail(run, "out of memory for the results")
            blame_memory(run.error)
            return FAILED
    return FINISHED


cdef void delete_outputs(DLManagedTensorVersioned** outputs, int64_t count) noexcept nogil:
    for index in range(count):
        if outputs[index] != NULL:
            delete_dlpack(outputs[index])
            outputs[index] = NULL
