# State that a host holds between calls. It is moved into a run and out again, so that the run is
# the only holder of its tensors, and may change them in place.

cdef struct Held:
    Machine* machine
    Value value  # Empty after a run has failed.
    int64_t is_busy


cdef inline bint is_state_type(Executable* exe, int64_t index) noexcept nogil:
    """With no type parameters, a value's constructor vouches for all that it holds."""
    row = &exe.tables.types[index]
    return row.kind == TYPE_DATA and items_at(exe, row.parts).count == 0


cdef EntryRow* find_initial_state(Executable* exe, RelayvmError* error) noexcept nogil:
    entry = find_entry(exe, "initial_state")
    if entry != NULL and is_state_type(exe, entry.result):
        return entry
    report(error, RELAYVM_INPUT_ERROR, "the executable keeps no state: it has no function ")
    say(error, '"initial_state" that gives a value of a data type without parameters')
    return NULL


cdef bint claim_state(Held* held, EntryRow* entry, RelayvmError* error) noexcept nogil:
    """Reserves the state for one call of `entry`, until `release_claim`."""
    exe = held.machine.exe
    inputs, outputs = items_at(exe, entry.input_types), output_types(exe, entry)
    if not (
        exe.tables.types[entry.result].kind == TYPE_TUPLE
        and inputs.count
        and outputs.count
        and is_state_type(exe, inputs.items[0])
        and is_state_type(exe, outputs.items[0])
    ):
        report(error, RELAYVM_INPUT_ERROR, "%s keeps no state: ", string_at(exe, entry.name))
        return say(error, "it must take one first, and give a tuple that starts with the next")
    if not replace_atomic(&held.is_busy, False, True):
        report(error, RELAYVM_INPUT_ERROR, "the state is in use by another call; ")
        return say(error, "give each thread a state of its own")
    if tag_of(held.value) == EMPTY:
        release_claim(held)
        report(error, RELAYVM_INPUT_ERROR, "the state was lost when a call failed or was ")
        return say(error, "cancelled; make a new one")
    return True


cdef inline void release_claim(Held* held) noexcept nogil:
    replace_atomic(&held.is_busy, True, False)


cdef inline Value lend_state(Held* held) noexcept nogil:
    """The first argument of a call. The holder keeps the state until all arguments have passed."""
    record_of(held.value).header.is_checked = True
    return retain(held.value)


cdef inline void hand_over_state(Held* held, Run* run) noexcept nogil:
    assign(run.heap, &held.value, nothing())
    run.has_taken_state = True


cdef bint keep_state(Held* held, Run* run) noexcept nogil:
    """Takes the state from a finished run, whose other results have been exported."""
    cdef Value state = run.result
    cdef bint is_new = tag_of(state) == DATA
    if tag_of(state) == TUPLE and record_of(state).count:
        state = fields_of(record_of(state))[0]
    if tag_of(state) != DATA:
        fail_operand(run, "the declared result")
        return False
    assign(run.heap, &run.result, retain(state))
    if is_new and run.machine.gpu.device != HOST and upload_state(run) == FAILED:
        return False
    if not make_lasting(run.heap, &run.result):
        fail_allocation(run)
        return False
    # With no result, the run would look as if it had been cut short, and be waited for again.
    held.value, run.result = run.result, scalar(DTYPE_BOOL, True)
    return True


cdef Step upload_state(Run* run) noexcept nogil:
    """Otherwise a call that only reads a tensor, or adds inputs to it, would upload all of it."""
    cdef int status
    cdef Object* pending = NULL
    add_if_private(run.result, &pending)
    while pending != NULL:
        record = <Record*>pending
        pending = pending.next
        for index in range(record.count):
            field = &fields_of(record)[index]
            add_if_private(field[0], &pending)
            if is_tensor(field[0]) and device_of(field[0]) == HOST:
                copy = copy_to_device(run.heap, tensor_of(field[0]), run.machine.gpu.device, &status)
                if copy == NULL:
                    return after_copy(run, status) if status else fail_allocation(run)
                assign(run.heap, field, tensor_value(copy))
    return NEXT


cdef inline void add_if_private(Value value, Object** pending) noexcept nogil:
    if tag_of(value) in (TUPLE, DATA):
        record = object_of(value)
        if record.holders == 1 and not record.is_shared:
            record.next = pending[0]
            pending[0] = record
