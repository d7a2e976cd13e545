# The functions of relayvm.h.

cdef extern from "relayvm.h":
    ctypedef struct RelayvmExecutable
    ctypedef struct RelayvmMachine
    ctypedef struct RelayvmState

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

    ctypedef struct RelayvmInterrupt:
        ShouldStop should_stop
        void* context


cdef extern from *:
    """
    static __thread RelayvmInterrupt thread_interrupt;
    static __thread RelayvmError unwanted_error;
    """
    RelayvmInterrupt thread_interrupt
    RelayvmError unwanted_error


cdef bint are_given(RelayvmError** error, bint has_all, const char* needed) noexcept nogil:
    """Gives a host that passed no error one to fill in."""
    if error[0] == NULL:
        error[0] = &unwanted_error
    return has_all or report(error[0], RELAYVM_INPUT_ERROR, "%s must not be NULL", needed)


# Loading


cdef RelayvmStatus load_path(
    const char* path, int verify, bint is_mapped, RelayvmExecutable** executable, RelayvmError* error
) noexcept nogil:
    if executable != NULL:
        executable[0] = NULL
    if are_given(&error, path != NULL and executable != NULL, "path and executable"):
        executable[0] = <RelayvmExecutable*>load_file(path, verify, is_mapped, error)
        if error.status != RELAYVM_OK:
            say(error, ": %s", path)
    return error.status


cdef public RelayvmStatus relayvm_load_file(
    const char* path, int verify, RelayvmExecutable** executable, RelayvmError* error
) noexcept nogil:
    return load_path(path, verify, False, executable, error)


cdef public RelayvmStatus relayvm_load_mapped(
    const char* path, int verify, RelayvmExecutable** executable, RelayvmError* error
) noexcept nogil:
    return load_path(path, verify, True, executable, error)


cdef public RelayvmStatus relayvm_load_bytes(
    const void* data, int64_t size, int verify, RelayvmExecutable** executable, RelayvmError* error
) noexcept nogil:
    if executable != NULL:
        executable[0] = NULL
    if are_given(&error, (data != NULL or size == 0) and executable != NULL, "bytes and executable"):
        executable[0] = <RelayvmExecutable*>load_bytes(data, size, verify, False, error)
    return error.status


cdef public void relayvm_free_executable(RelayvmExecutable* executable) noexcept nogil:
    free_executable(<Executable*>executable)


# Signatures


cdef bint describe_port(
    Executable* exe, Words names, Words types, int64_t index, RelayvmPort* port
) noexcept nogil:
    if port == NULL or not 0 <= index < types.count:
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
    if exe == NULL or entry == NULL or not 0 <= index < exe.counts[SECTION_ENTRIES]:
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
    row = find_entry(exe, entry) if exe != NULL and entry != NULL else NULL
    return row != NULL and describe_port(
        exe, items_at(exe, row.input_names), items_at(exe, row.input_types), index, port
    )


cdef public int relayvm_get_output(
    RelayvmExecutable* executable, const char* entry, int64_t index, RelayvmPort* port
) noexcept nogil:
    exe = <Executable*>executable
    row = find_entry(exe, entry) if exe != NULL and entry != NULL else NULL
    return row != NULL and describe_port(
        exe, items_at(exe, row.output_names), output_types(exe, row), index, port
    )


cdef public const char* relayvm_size_name(
    RelayvmExecutable* executable, int64_t size
) noexcept nogil:
    exe = <Executable*>executable
    if exe != NULL and FIRST_SYMBOL - exe.counts[SECTION_SYMBOLS] < size <= FIRST_SYMBOL:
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
    if machine != NULL:
        machine[0] = NULL
    if not are_given(&error, executable != NULL and machine != NULL, "executable and machine"):
        return error.status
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


cdef public RelayvmStatus relayvm_use_cuda_graphs(
    RelayvmMachine* machine, RelayvmError* error
) noexcept nogil:
    if are_given(&error, machine != NULL, "machine"):
        program = &(<Machine*>machine).gpu
        if program.device == HOST or use_graphs(&program.graphs, error):
            begin_error(error, RELAYVM_OK)
    return error.status


cdef public RelayvmInterrupt relayvm_set_interrupt(RelayvmInterrupt interrupt) noexcept nogil:
    global thread_interrupt
    earlier = thread_interrupt
    thread_interrupt = interrupt
    return earlier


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
    clear_outputs(outputs, output_count)
    if not can_run(&error, machine, entry, inputs, input_count, outputs, output_count):
        return error.status
    row = fitting_entry((<Machine*>machine).exe, entry, 0, input_count, output_count, error)
    if row != NULL:
        if run_entry(&run, <Machine*>machine, row, NULL, <DLTensor*>inputs, error):
            export_outputs(&run, 0, outputs, output_count)
        close_run(&run)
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
    if not can_run(&error, machine, entry, inputs, input_count, outputs, output_count):
        return error.status
    exe = (<Machine*>machine).exe
    row = fitting_entry(exe, entry, 0, input_count, output_count, error)
    if row != NULL and check_buffers(exe, row, <DLTensor*>inputs, <DLTensor*>outputs, error):
        if run_entry(&run, <Machine*>machine, row, NULL, <DLTensor*>inputs, error):
            fill_buffers(&run, row, <DLTensor*>outputs)
        close_run(&run)
    return error.status


# State


cdef public RelayvmStatus relayvm_create_state(
    RelayvmMachine* machine,
    const DLTensor* inputs,
    int64_t input_count,
    RelayvmState** state,
    RelayvmError* error,
) noexcept nogil:
    cdef Run run
    if state != NULL:
        state[0] = NULL
    if not can_run(&error, machine, "", inputs, input_count, state, 1):
        return error.status
    exe = (<Machine*>machine).exe
    row = find_initial_state(exe, error)
    if row == NULL:
        return error.status
    needed = items_at(exe, row.input_types).count
    if input_count != needed:
        report(error, RELAYVM_INPUT_ERROR, "initial_state has %ld inputs", needed)
        say(error, ", but was given %ld", input_count)
        return error.status
    held = <Held*>allocate_zeros(1, sizeof(Held))
    if held == NULL:
        report_system(error, ENOMEM)
        return error.status
    held.machine = <Machine*>machine
    begin_error(error, RELAYVM_OK)
    if run_entry(&run, held.machine, row, NULL, <DLTensor*>inputs, error) and keep_state(held, &run):
        state[0] = <RelayvmState*>held
    else:
        free(held)
    close_run(&run)
    return error.status


cdef public void relayvm_free_state(RelayvmState* state) noexcept nogil:
    if state != NULL:
        release(NULL, (<Held*>state).value)
        free(state)


cdef public RelayvmStatus relayvm_run_state(
    RelayvmState* state,
    const char* entry,
    const DLTensor* inputs,
    int64_t input_count,
    DLManagedTensorVersioned** outputs,
    int64_t output_count,
    RelayvmError* error,
) noexcept nogil:
    cdef Run run
    held = <Held*>state
    clear_outputs(outputs, output_count)
    if not can_run(&error, state, entry, inputs, input_count, outputs, output_count):
        return error.status
    row = fitting_entry(held.machine.exe, entry, 1, input_count, output_count, error)
    if row != NULL and claim_state(held, row, error):
        if (
            run_entry(&run, held.machine, row, held, <DLTensor*>inputs, error)
            and export_outputs(&run, 1, outputs, output_count)
            and not keep_state(held, &run)
        ):
            delete_outputs(outputs, output_count)
        close_run(&run)
        release_claim(held)
    return error.status


cdef inline void clear_outputs(DLManagedTensorVersioned** outputs, int64_t count) noexcept nogil:
    for index in range(count if outputs != NULL else 0):
        outputs[index] = NULL


cdef inline bint can_run(
    RelayvmError** error,
    const void* subject,
    const char* entry,
    const void* inputs,
    int64_t input_count,
    const void* outputs,
    int64_t output_count,
) noexcept nogil:
    return (
        are_given(error, subject != NULL, "the machine or state")
        and are_given(error, entry != NULL, "entry")
        and are_given(error, inputs != NULL or input_count == 0, "inputs")
        and are_given(error, outputs != NULL or output_count == 0, "the place for the results")
    )


cdef EntryRow* fitting_entry(
    Executable* exe,
    const char* name,
    int64_t states,
    int64_t inputs,
    int64_t outputs,
    RelayvmError* error,
) noexcept nogil:
    """The entry `name`, if it takes and gives so many tensors after its `states`, which is 0 or 1."""
    begin_error(error, RELAYVM_INPUT_ERROR)
    row = find_entry(exe, name)
    if row == NULL:
        say(error, 'the executable has no function "%s"', name)
        return NULL
    needed = items_at(exe, row.input_types).count - states
    types = output_types(exe, row)
    if inputs != needed or outputs != types.count - states:
        say(error, "%s has %ld inputs and %ld outputs", name, needed, types.count - states)
        if states:
            say(error, " beside a state")
        say(error, ", but was given %ld and %ld", inputs, outputs)
        return NULL
    for index in range(states, types.count):
        if exe.tables.types[types.items[index]].kind != TYPE_TENSOR:
            say(error, "output %ld is not a tensor", index)
            return NULL
    begin_error(error, RELAYVM_OK)
    return row


cdef bint run_entry(
    Run* run, Machine* machine, EntryRow* entry, Held* held, DLTensor* inputs, RelayvmError* error
) noexcept nogil:
    """`held` may be NULL. The caller must close the run even if this fails."""
    cdef Step step = PAUSED
    if not open_run(run, machine, entry.function, error):
        return False
    names = items_at(run.exe, entry.input_names)
    cdef int64_t first = held != NULL
    if held != NULL:
        run.registers[0] = lend_state(held)
    for index in range(first, names.count):
        name = string_at(run.exe, names.items[index])
        if not import_dlpack(run, name, &inputs[index - first], &run.registers[index]):
            return False
    if not check_entry(run, entry):
        return False
    if held != NULL:
        hand_over_state(held, run)
    run.should_stop, run.host = thread_interrupt.should_stop, thread_interrupt.context
    while step == PAUSED:
        if run.should_stop != NULL and run.should_stop(run.host):
            return report(error, RELAYVM_EXECUTION_ERROR, "the run was cancelled")
        step = resume(run, NULL, 0)
    return step == FINISHED
