# One handler for each opcode of serialize/opcodes.py, but for those in launch.pxi and in_place.pxi.
#
# The generated loop decodes the operands: a register arrives as its address, and a list as Words.
# An instruction may write a register that it reads, so a handler reads all before it writes any.

cdef enum:
    JUMP_FUEL = 256


# Registers


cdef inline Step op_move(Run* run, Value* dst, Value* src) noexcept nogil:
    return write_register(run, dst, retain(src[0]))


cdef inline Step op_kill(Run* run, Words registers) noexcept nogil:
    for index in range(registers.count):
        write_register(run, run.registers + registers.items[index], nothing())
    return NEXT


cdef inline Step op_load_const(Run* run, Value* dst, int64_t constant) noexcept nogil:
    return write_register(run, dst, run.exe.constants[constant])


cdef inline Step op_load_scalar(Run* run, Value* dst, int64_t dtype, int64_t bits) noexcept nogil:
    return write_register(run, dst, scalar(dtype, bits))


# Control


cdef inline Step op_goto(Run* run, int64_t target) noexcept nogil:
    step = spend_fuel(run, JUMP_FUEL, JUMPED)
    run.pc = run.exe.tables.code + target
    return step


cdef inline Step op_goto_unless(Run* run, Value* test, int64_t target) noexcept nogil:
    return NEXT if test.bits else op_goto(run, target)


cdef inline Step op_unwatched(Run* run, Value* dst, Value* src) noexcept nogil:
    return write_integer(run, dst, 0 if run.is_stepped or run.recording != NULL else src.bits)


cdef inline Step op_ret(Run* run, Value* src) noexcept nogil:
    return leave_function(run, retain(src[0]))


cdef Step op_invoke(Run* run, Value* dst, int64_t function, Words args) noexcept nogil:
    return call_function(run, dst, function, NULL, args)


cdef Step op_invoke_moving(
    Run* run, Value* dst, int64_t function, Words args, Words moved
) noexcept nogil:
    depth, caller_size = run.depth, run.register_count
    step = call_function(run, dst, function, NULL, args)
    if run.depth > depth:
        for index in range(moved.count):
            write_register(run, run.registers - caller_size + moved.items[index], nothing())
    return step


cdef Step op_invoke_closure(Run* run, Value* dst, Value* closure, Words args) noexcept nogil:
    if not can_call(run.exe, closure[0], args.count):
        return fail_operand(run, "a closure that takes these arguments")
    return call_function(run, dst, record_of(closure[0]).label, record_of(closure[0]), args)


cdef Step op_tail_invoke(Run* run, int64_t function, Words args) noexcept nogil:
    return tail_call(run, function, NULL, args)


cdef Step op_tail_invoke_closure(Run* run, Value* closure, Words args) noexcept nogil:
    if not can_call(run.exe, closure[0], args.count):
        return fail_operand(run, "a closure that takes these arguments")
    return tail_call(run, record_of(closure[0]).label, record_of(closure[0]), args)


cdef inline Step op_check(Run* run, Value* test, int64_t fault, Words details) noexcept nogil:
    return NEXT if test.bits else fail_with_fault(run, fault, gather_bits(run, details, 0))


cdef inline Step op_fatal(Run* run, int64_t fault) noexcept nogil:
    return fail_with_fault(run, fault, Words(0, NULL))


# Tensors


cdef inline Step op_alloc_storage(
    Run* run, Value* dst, int64_t device, Words sizes, Words slots
) noexcept nogil:
    cdef int64_t offset = CACHE_LINE, total = CACHE_LINE
    sizes = gather_bits(run, sizes, 0)
    for index in range(sizes.count):
        if sizes.items[index] < 0:
            return fail(run, "a tensor has a negative size (%ld bytes)", sizes.items[index])
        total = saturating_add(total, padded(sizes.items[index]))
    if guards.side and device == HOST:
        return alloc_guarded_storage(run, dst, sizes, slots)
    arena = new_object(run.heap, ARENA, total if device == HOST else CACHE_LINE)
    start = <int64_t>arena
    if arena != NULL and device != HOST:
        start = <int64_t>add_gpu_block(run.heap, arena, run.machine.gpu.device, total)
    if start == 0:
        return fail_allocation(run)
    write_register(run, dst, Value(start + offset, <uintptr_t>arena | ARENA))
    for index in range(slots.count):
        write_register(run, run.registers + slots.items[index], Value(start + offset, ADDRESS))
        offset += padded(sizes.items[index])
    return NEXT


cdef Step alloc_guarded_storage(Run* run, Value* dst, Words sizes, Words slots) noexcept nogil:
    total = guards.page
    for index in range(sizes.count):
        total += guarded_room(sizes.items[index])
    arena = new_object(run.heap, ARENA, total)
    if arena == NULL:
        return fail_allocation(run)
    room = <char*>arena + guards.page
    write_register(run, dst, Value(<int64_t>room, <uintptr_t>arena | ARENA))
    for index in range(slots.count):
        slot = guard_buffer(room, sizes.items[index])
        write_register(run, run.registers + slots.items[index], Value(<int64_t>slot, ADDRESS))
        room += guarded_room(sizes.items[index])
    return NEXT


cdef inline Step op_alloc_tensor(
    Run* run, Value* dst, int64_t device, int64_t dtype, Words shape
) noexcept nogil:
    shape = gather_bits(run, shape, 0)
    count = count_elements(dtype, shape)
    if count < 0:
        return fail_shape(run, shape, count)
    size = count * dtype_bytes(dtype)
    tensor = new_tensor_on(run.heap, actual_device(run, device), dtype, shape, count, size)
    return write_tensor(run, dst, tensor)


cdef Step op_reshape_tensor(Run* run, Value* dst, Value* tensor, Words shape) noexcept nogil:
    if not is_tensor(tensor[0]):
        return fail_operand(run, "a tensor")
    whole = tensor_of(tensor[0])
    shape = gather_bits(run, shape, 0)
    count = count_elements(whole.dtype, shape)
    if count < 0:
        return fail_shape(run, shape, count)
    if count > whole.count:
        fail(run, "cannot reshape %ld elements to ", whole.count)
        say_shape(run.error, shape)
        return FAILED
    view = new_view(run.heap, whole.dtype, shape, count, whole.data, whole.owner)
    if view != NULL:
        view.header.device = whole.header.device
    return write_tensor(run, dst, view)


cdef inline Step op_get_dim(Run* run, Value* dst, Value* tensor, int64_t axis) noexcept nogil:
    if not is_tensor(tensor[0]) or axis >= tensor_of(tensor[0]).rank:
        return fail_operand(run, "a tensor with that axis")
    return write_integer(run, dst, shape_of(tensor_of(tensor[0])).items[axis])


cdef inline Step op_get_element(Run* run, Value* dst, Value* tensor, int64_t index) noexcept nogil:
    if not is_tensor(tensor[0]):
        return fail_operand(run, "a tensor")
    if tensor_of(tensor[0]).header.device != HOST and move_to_device(run, tensor, HOST) == FAILED:
        return FAILED
    source = tensor_of(tensor[0])
    if index >= source.count:
        return fail(run, "cannot read element %ld of a tensor that has %ld", index, source.count)
    address = source.data + index * dtype_bytes(source.dtype)
    return write_register(run, dst, scalar_at(source.dtype, address))


cdef Step op_device_copy(Run* run, Value* dst, Value* src, int64_t device) noexcept nogil:
    op_move(run, dst, src)
    return move_to_device(run, dst, actual_device(run, device))


# Tuples, data types, closures and references


cdef inline Step op_alloc_tuple(Run* run, Value* dst, Words fields) noexcept nogil:
    return write_record(run, dst, TUPLE, 0, fields)


cdef inline Step op_alloc_adt(
    Run* run, Value* dst, int64_t constructor, Words fields
) noexcept nogil:
    return write_record(run, dst, DATA, constructor, fields)


cdef inline Step op_get_field(Run* run, Value* dst, Value* record, int64_t index) noexcept nogil:
    if not TUPLE <= tag_of(record[0]) <= DATA or index >= record_of(record[0]).count:
        return fail_operand(run, "a value with that field")
    return write_register(run, dst, retain(fields_of(record_of(record[0]))[index]))


cdef inline Step op_get_tag(Run* run, Value* dst, Value* record) noexcept nogil:
    if tag_of(record[0]) != DATA:
        return fail_operand(run, "a value of a data type")
    return write_integer(run, dst, run.exe.tables.constructors[record_of(record[0]).label].tag)


cdef inline Step op_alloc_closure(
    Run* run, Value* dst, int64_t function, Words captures
) noexcept nogil:
    return write_record(run, dst, CLOSURE, function, captures)


cdef Step op_alloc_ref(Run* run, Value* dst, Value* value) noexcept nogil:
    cell = <Cell*>new_record(run.heap, REFERENCE, 0, 1)
    if cell == NULL:
        return fail_allocation(run)
    cell.value = retain(value[0])
    list_cell(cell, &run.cells)
    return write_register(run, dst, record_value(&cell.record))


cdef Step op_read_ref(Run* run, Value* dst, Value* ref) noexcept nogil:
    if tag_of(ref[0]) != REFERENCE:
        return fail_operand(run, "a reference")
    return write_register(run, dst, read_cell(<Cell*>object_of(ref[0])))


cdef Step op_write_ref(Run* run, Value* ref, Value* value) noexcept nogil:
    if tag_of(ref[0]) != REFERENCE:
        return fail_operand(run, "a reference")
    if object_of(ref[0]).is_shared:  # Other threads may use the value at once.
        status = flush_backlog(backlog_on(run.machine.gpu.device))
        if status:
            return fail_driver(run, status, "launch a kernel")
    return NEXT if write_cell(run.heap, <Cell*>object_of(ref[0]), value) else fail_allocation(run)


# Sizes, counters and conditions


cdef Step fail_overflow(Run* run, Value* a, const char* operator, Value* b) noexcept nogil:
    return fail(run, "%ld %s %ld overflows int64", a.bits, operator, b.bits)


cdef inline Step op_add(Run* run, Value* dst, Value* a, Value* b) noexcept nogil:
    cdef int64_t result
    if add_overflows(a.bits, b.bits, &result):
        return fail_overflow(run, a, "+", b)
    return write_integer(run, dst, result)


cdef inline Step op_subtract(Run* run, Value* dst, Value* a, Value* b) noexcept nogil:
    cdef int64_t result
    if subtract_overflows(a.bits, b.bits, &result):
        return fail_overflow(run, a, "-", b)
    return write_integer(run, dst, result)


cdef inline Step op_multiply(Run* run, Value* dst, Value* a, Value* b) noexcept nogil:
    cdef int64_t result
    if multiply_overflows(a.bits, b.bits, &result):
        return fail_overflow(run, a, "*", b)
    return write_integer(run, dst, result)


cdef inline Step op_floor_divide(Run* run, Value* dst, Value* a, Value* b) noexcept nogil:
    if b.bits == 0:
        return write_integer(run, dst, 0)
    if b.bits == -1 and a.bits < -INT64_MAX:
        return fail_overflow(run, a, "//", b)
    # C rounds toward 0.
    cdef bint was_rounded_up = a.bits % b.bits != 0 and (a.bits < 0) != (b.bits < 0)
    return write_integer(run, dst, a.bits // b.bits - was_rounded_up)


cdef inline Step op_minimum(Run* run, Value* dst, Value* a, Value* b) noexcept nogil:
    return write_integer(run, dst, min(a.bits, b.bits))


cdef inline Step op_maximum(Run* run, Value* dst, Value* a, Value* b) noexcept nogil:
    return write_integer(run, dst, max(a.bits, b.bits))


cdef inline Step op_less(Run* run, Value* dst, Value* a, Value* b) noexcept nogil:
    return write_register(run, dst, scalar(DTYPE_BOOL, a.bits < b.bits))


cdef inline Step op_equal(Run* run, Value* dst, Value* a, Value* b) noexcept nogil:
    return write_register(run, dst, scalar(DTYPE_BOOL, a.bits == b.bits))


cdef inline Step op_select(Run* run, Value* dst, Value* test, Value* a, Value* b) noexcept nogil:
    return op_move(run, dst, a if test.bits else b)


# Randomness


cdef Step op_entropy(Run* run, Value* dst) noexcept nogil:
    # With no generator of its own to copy, a forked process cannot repeat its parent's draws.
    cdef int64_t bits
    if getentropy(&bits, sizeof(bits)) != 0:
        return fail(run, "the system gave no random bits: %s", strerror(errno))
    return write_integer(run, dst, bits)
