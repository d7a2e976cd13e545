# A run's results for a C host: as new tensors, or written into the host's own buffers.

cdef struct Extent:  # The addresses between which a tensor's elements lie.
    uintptr_t start
    uintptr_t end


cdef Value* flat_results(Run* run, int64_t first, int64_t count) noexcept nogil:
    """`count` tensors or scalars of the run's. If it has not given those, it fails."""
    cdef Value* values = &run.result
    cdef int64_t available = 1
    if tag_of(run.result) == TUPLE:
        values = fields_of(record_of(run.result))
        available = record_of(run.result).count
    for index in range(first, first + count):
        if index >= available or not is_array(values[index]):
            fail_operand(run, "the declared result")
            return NULL
    return values + first


cdef bint export_outputs(
    Run* run, int64_t first, DLManagedTensorVersioned** outputs, int64_t count
) noexcept nogil:
    """Gives all the outputs or none."""
    values = flat_results(run, first, count)
    if values == NULL:
        return False
    for index in range(count):
        tensor = export_tensor(values[index])
        outputs[index] = wrap_in_dlpack(tensor) if tensor != NULL else NULL
        if outputs[index] == NULL:
            delete_outputs(outputs, index)
            return report_out_of_memory(run.error, " for the results")
    return True


cdef void delete_outputs(DLManagedTensorVersioned** outputs, int64_t count) noexcept nogil:
    for index in range(count):
        delete_dlpack(outputs[index])
        outputs[index] = NULL


cdef bint check_buffers(
    Executable* exe, EntryRow* entry, DLTensor* inputs, DLTensor* buffers, RelayvmError* error
) noexcept nogil:
    """Checks all that can be known about the buffers before the run."""
    types = output_types(exe, entry)
    names = items_at(exe, entry.output_names)
    input_names = items_at(exe, entry.input_names)
    for index in range(types.count):
        buffer = &buffers[index]
        name = string_at(exe, names.items[index])
        report(error, RELAYVM_INPUT_ERROR, 'the buffer for "%s" ', name)
        problem = dlpack_problem(buffer)
        if problem != NULL:
            return say(error, "%s", problem)
        dtype = exe.tables.types[types.items[index]].dtype
        if not has_dtype(buffer, dtype):
            given = dtype_name(dtype_from_dlpack(buffer.dtype))
            return say(error, "must have dtype %s, but has %s", dtype_name(dtype), given)
        if not is_dense(buffer):
            return say(error, "must be dense and row-major")
        other = find_overlap(buffer, buffers, index)
        if other >= 0:
            return say(error, 'overlaps the one for "%s"', string_at(exe, names.items[other]))
        other = find_overlap(buffer, inputs, input_names.count)
        if other >= 0:
            return say(error, 'overlaps input "%s"', string_at(exe, input_names.items[other]))
    begin_error(error, RELAYVM_OK)
    return True


cdef inline bint has_dtype(DLTensor* tensor, int64_t dtype) noexcept nogil:
    needed = dtype_to_dlpack(dtype)
    return tensor.dtype.code == needed.code and tensor.dtype.bits == needed.bits


cdef int64_t find_overlap(DLTensor* buffer, DLTensor* others, int64_t count) noexcept nogil:
    mine = extent_of(buffer)
    for index in range(count):
        if dlpack_problem(&others[index]) == NULL:  # The run reports an input's problem.
            theirs = extent_of(&others[index])
            if max(mine.start, theirs.start) < min(mine.end, theirs.end):
                return index
    return -1


cdef Extent extent_of(DLTensor* tensor) noexcept nogil:
    dtype = dtype_from_dlpack(tensor.dtype)
    size = dtype_bytes(dtype)
    count = count_elements(dtype, Words(tensor.ndim, tensor.shape))
    first = <uintptr_t>tensor.data + tensor.byte_offset
    if count == 0 or tensor.strides == NULL:
        return Extent(first, first + count * size)
    extent = Extent(first, first + size)
    for axis in range(tensor.ndim):
        reach = <uintptr_t>(tensor.shape[axis] - 1) * tensor.strides[axis] * size
        if tensor.strides[axis] < 0:
            extent.start += reach
        else:
            extent.end += reach
    return extent


cdef bint fill_buffers(Run* run, EntryRow* entry, DLTensor* buffers) noexcept nogil:
    """Writes all the buffers or none."""
    types = output_types(run.exe, entry)
    values = flat_results(run, 0, types.count)
    if values == NULL:
        return False
    for index in range(types.count):
        name = string_at(run.exe, items_at(run.exe, entry.output_names).items[index])
        if not fits_buffer(run, name, values[index], &buffers[index]):
            return False
    for index in range(types.count):
        extent = extent_of(&buffers[index])
        size = extent.end - extent.start
        if size:
            memcpy(<void*>extent.start, bytes_of(&values[index], size), size)
    return True


cdef bint fits_buffer(Run* run, const char* name, Value value, DLTensor* buffer) noexcept nogil:
    cdef Words given = Words(buffer.ndim, buffer.shape)
    cdef Words shape = shape_of(tensor_of(value)) if is_tensor(value) else Words(0, NULL)
    if not has_dtype(buffer, tensor_of(value).dtype if is_tensor(value) else scalar_dtype(value)):
        fail_operand(run, "the declared result")
        return False
    cdef bint fits = given.count == shape.count
    for axis in range(shape.count):
        fits = fits and given.items[axis] == shape.items[axis]
    if fits:
        return True
    report(run.error, RELAYVM_INPUT_ERROR, 'the buffer for "%s" has shape ', name)
    say_shape(run.error, given)
    say(run.error, ", but the result has ")
    return say_shape(run.error, shape)
