# Values that outlive their run.

cdef enum:
    TOLERATED_SLACK_BYTES = 4096


cdef Tensor* export_tensor(Value value) noexcept nogil:
    """A tensor or scalar as a tensor whose data is the host's alone, or NULL."""
    if tag_of(value) == SCALAR:
        return new_copy(NULL, scalar_dtype(value), Words(0, NULL), 1, &value.bits)
    tensor = tensor_of(value)
    owner = tensor.owner
    if owner == NULL or owner.header.is_shared or owner.header.is_exported:
        return copy_tensor(NULL, tensor)
    if capacity_of(owner) > 2 * data_bytes(tensor) + TOLERATED_SLACK_BYTES:
        return copy_tensor(NULL, tensor)  # A few rows should not pin a worst-case buffer.
    owner.header.is_exported = True
    retain_object(&tensor.header)
    return tensor


cdef bint mark_shared(Heap* heap, Value* place) noexcept nogil:
    """Makes all that a value reaches safe for later runs to hold, on any thread."""
    cdef Object* pending = NULL
    if not mark_one_shared(heap, place, &pending):
        return False
    while pending != NULL:
        record = <Record*>pending
        pending = pending.next
        for index in range(record.count):
            if not mark_one_shared(heap, &fields_of(record)[index], &pending):
                return False
    return True


cdef bint mark_one_shared(Heap* heap, Value* place, Object** pending) noexcept nogil:
    if not place.tagged & COUNTED or object_of(place[0]).is_shared:
        return True
    if tag_of(place[0]) == TENSOR:
        if not copy_from_host(heap, place):
            return False
        tensor = tensor_of(place[0])
        if not tensor.owner.header.is_shared:
            tensor.owner.header.is_shared = True
    target = object_of(place[0])
    target.is_shared = True
    if target.tag == REFERENCE:
        unlist_cell(<Cell*>target)
    if target.tag >= TUPLE:
        target.next = pending[0]
        pending[0] = target
    return True


cdef bint copy_from_host(Heap* heap, Value* place) noexcept nogil:
    """Replaces a tensor whose data the host can change or free."""
    tensor = tensor_of(place[0])
    if tensor.owner == NULL or tensor.owner.header.is_exported:
        tensor = copy_tensor(heap, tensor)
        if tensor == NULL:
            return False
        assign(heap, place, tensor_value(tensor))
    return True


cdef bint make_lasting(Heap* heap, Value* place) noexcept nogil:
    """Like `mark_shared`, but what has a single holder stays private, and so can be changed."""
    cdef Object* pending = NULL
    if not make_one_lasting(heap, place, &pending):
        return False
    while pending != NULL:
        record = <Record*>pending
        pending = pending.next
        for index in range(record.count):
            if not make_one_lasting(heap, &fields_of(record)[index], &pending):
                return False
    return True


cdef bint make_one_lasting(Heap* heap, Value* place, Object** pending) noexcept nogil:
    if not place.tagged & COUNTED or object_of(place[0]).is_shared:
        return True
    target = object_of(place[0])
    if target.tag == TENSOR:
        return copy_from_host(heap, place)
    if target.tag not in (TUPLE, DATA) or target.holders > 1:
        return mark_shared(heap, place)
    target.next = pending[0]
    pending[0] = target
    return True


# A shared cell is guarded by the depot's lock, which is the one that is safe across a fork.


cdef Value read_cell(Cell* cell) noexcept nogil:
    if not cell.record.header.is_shared:
        return retain(cell.value)
    lock(&depot.lock)
    value = retain(cell.value)
    unlock(&depot.lock)
    return value


cdef bint write_cell(Heap* heap, Cell* cell, Value* place) noexcept nogil:
    if not cell.record.header.is_shared:
        assign(heap, &cell.value, retain(place[0]))
        return True
    if not mark_shared(heap, place):
        return False
    lock(&depot.lock)
    earlier = cell.value
    cell.value = retain(place[0])
    unlock(&depot.lock)
    release(heap, earlier)
    return True
