# What the opcodes' handlers share: reading and writing registers, and counting time as fuel.


cdef inline Words gather_bits(Run* run, Words registers, int64_t start) noexcept nogil:
    """Copies the registers' bits into the run's words, from `start` on."""
    words = <int64_t*>run.words.data
    values = run.registers
    for index in range(registers.count):
        words[start + index] = values[registers.items[index]].bits
    return Words(start + registers.count, words)


cdef inline void release_all(Heap* heap, Value* values, int64_t count) noexcept nogil:
    for index in range(count):
        release(heap, values[index])


cdef inline Step write_register(Run* run, Value* dst, Value value) noexcept nogil:
    assign(run.heap, dst, value)
    return NEXT


cdef inline Step write_integer(Run* run, Value* dst, int64_t value) noexcept nogil:
    return write_register(run, dst, scalar(DTYPE_INT64, value))


cdef inline Step write_tensor(Run* run, Value* dst, Tensor* tensor) noexcept nogil:
    if tensor == NULL:
        return fail_allocation(run)
    return write_register(run, dst, tensor_value(tensor))


cdef Step write_record(Run* run, Value* dst, Tag tag, int64_t label, Words fields) noexcept nogil:
    record = new_record(run.heap, tag, label, fields.count)
    if record == NULL:
        return fail_allocation(run)
    for index in range(fields.count):
        fields_of(record)[index] = retain(run.registers[fields.items[index]])
    return write_register(run, dst, record_value(record))


cdef inline Step spend_fuel(Run* run, int64_t fuel, Step step) noexcept nogil:
    run.fuel -= fuel
    return step if run.fuel > 0 else refuel(run, step)


cdef Step refuel(Run* run, Step step) noexcept nogil:
    run.fuel = FULL_TANK
    now = seconds_now()
    if run.deadline and now > run.deadline:
        return fail_stopped(run)
    return PAUSED if is_time_to_pause(run, now) else step
