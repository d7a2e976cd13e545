# The opcodes that change a tensor where it lies. No one can tell, since they copy it unless their
# register is its only holder.


cdef inline Step op_append(Run* run, Value* stack, Value* data, Words row_shape) noexcept nogil:
    if bring_stack(run, stack, data) == FAILED:
        return FAILED
    kept = shape_of(tensor_of(stack[0])).items[0]
    shape = gather_bits(run, row_shape, 1)
    shape.items[0] = saturating_add(kept, 1)
    return grow_stack(run, stack, data, shape, kept, data_bytes(tensor_of(stack[0])))


cdef Step op_extend(
    Run* run, Value* stack, Value* data, Value* start, Words shape
) noexcept nogil:
    kept = start.bits
    if bring_stack(run, stack, data) == FAILED:
        return FAILED
    length = shape_of(tensor_of(stack[0])).items[0]
    shape = gather_bits(run, shape, 0)
    if not 0 <= kept <= min(length, shape.items[0]):
        return fail_operand(run, "a number of rows that the stack has")
    used = data_bytes(tensor_of(stack[0])) // length * kept if kept else 0
    return grow_stack(run, stack, data, shape, kept, used)


cdef inline Step bring_stack(Run* run, Value* stack, Value* data) noexcept nogil:
    """A stack follows its new rows to the GPU. It never goes back, since that would be a wait."""
    if not is_tensor(stack[0]):
        return fail_operand(run, "a tensor")
    if device_of(stack[0]) == HOST and device_of(data[0]) == HOST:
        return NEXT
    device = run.machine.gpu.device
    if device_of(data[0]) != HOST and move_to_device(run, data, device) == FAILED:
        return FAILED
    return move_to_device(run, stack, device)


cdef inline Step grow_stack(
    Run* run, Value* stack, Value* data, Words shape, int64_t kept, int64_t used
) noexcept nogil:
    """`kept` rows stay, and take `used` bytes. Room doubles, so growing takes linear time."""
    rows = tensor_of(stack[0])
    device, source = rows.header.device, device_of(data[0])
    count = count_elements(rows.dtype, shape)
    if count < 0:
        return fail_shape(run, shape, count)
    if kept and not have_equal_rows(shape_of(rows), shape):
        fail(run, "cannot stack rows of different shapes: ")
        say_shape(run.error, shape_of(rows))
        say(run.error, " would become ")
        say_shape(run.error, shape)
        return FAILED
    needed = count * dtype_bytes(rows.dtype)
    added = bytes_of(data, needed - used)
    if added == NULL:
        return fail_operand(run, "a row of this stack")

    if is_sole_owner(stack[0]) and rows.rank == shape.count and needed <= capacity_of(rows):
        status = copy_bytes(device, rows.data + used, source, added, needed - used)
        set_shape(rows, shape, count)
        return after_copy(run, status)
    capacity = max(needed, saturating_multiply(used, 2))
    grown = new_tensor_on(run.heap, device, rows.dtype, shape, count, capacity)
    if grown == NULL:
        return fail_allocation(run)
    status = copy_bytes(device, grown.data, device, rows.data, used)
    status = status or copy_bytes(device, grown.data + used, source, added, needed - used)
    write_tensor(run, stack, grown)
    return after_copy(run, status)


cdef Step op_own(Run* run, Value* tensor, Words shape) noexcept nogil:
    if not is_tensor(tensor[0]):
        return fail_operand(run, "a tensor")
    given = tensor_of(tensor[0])
    shape = gather_bits(run, shape, 0)
    count = count_elements(given.dtype, shape)
    if count < 0:
        return fail_shape(run, shape, count)
    if count > given.count:
        return fail_operand(run, "a tensor with that many elements")
    if is_sole_owner(tensor[0]) and given.rank == shape.count:
        set_shape(given, shape, count)
        return NEXT
    device, size = given.header.device, count * dtype_bytes(given.dtype)
    copy = new_tensor_on(run.heap, device, given.dtype, shape, count, size)
    if copy == NULL:
        return fail_allocation(run)
    status = copy_bytes(device, copy.data, device, given.data, size)
    write_tensor(run, tensor, copy)
    return after_copy(run, status)


cdef inline void set_shape(Tensor* tensor, Words shape, int64_t count) noexcept nogil:
    for axis in range(shape.count):
        shape_of(tensor).items[axis] = shape.items[axis]
    tensor.count = count


cdef inline bint have_equal_rows(Words a, Words b) noexcept nogil:
    if a.count != b.count:
        return False
    for axis in range(1, a.count):  # memcmp would stall on sizes that were just stored.
        if a.items[axis] != b.items[axis]:
            return False
    return True


cdef inline bint is_sole_owner(Value value) noexcept nogil:
    tensor = tensor_of(value)
    return tensor.owner == tensor and not tensor.header.is_shared and tensor.header.holders == 1


cdef inline char* bytes_of(Value* value, int64_t size) noexcept nogil:
    """Where a value's first `size` bytes are, or NULL if it is known to lack them."""
    if tag_of(value[0]) == SCALAR:
        return <char*>&value.bits if size <= dtype_bytes(scalar_dtype(value[0])) else NULL
    if is_tensor(value[0]):
        return <char*>value.bits if size <= data_bytes(tensor_of(value[0])) else NULL
    return <char*>value.bits if tag_of(value[0]) == ADDRESS else NULL
