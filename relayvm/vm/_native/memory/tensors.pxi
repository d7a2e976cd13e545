# Tensors. A function that makes one returns NULL, or nothing(), when memory runs out.

cdef enum:
    NEGATIVE_SIZE = -1
    TOO_MANY_ELEMENTS = -2


cdef inline int64_t count_elements(int64_t dtype, Words shape) noexcept nogil:
    """The count, or a negative reason. Even an empty tensor's strides must not overflow."""
    cdef int64_t count = 1, extent = dtype_bytes(dtype)
    for axis in range(shape.count):
        size = shape.items[axis]
        if size < 0:
            return NEGATIVE_SIZE
        if size and multiply_overflows(extent, size, &extent):
            return TOO_MANY_ELEMENTS
        count *= size
    return count


cdef inline Words shape_of(Tensor* tensor) noexcept nogil:
    return Words(tensor.rank, <int64_t*>(tensor + 1))


cdef inline int64_t data_bytes(Tensor* tensor) noexcept nogil:
    return tensor.count * dtype_bytes(tensor.dtype)


cdef inline int64_t capacity_of(Tensor* owner) noexcept nogil:
    if owner.header.device != HOST:
        return gpu_block_of(&owner.header).size
    return <char*>owner + owner.header.size - owner.data


cdef inline Value tensor_value(Tensor* tensor) noexcept nogil:
    return Value(<int64_t>tensor.data, <uintptr_t>tensor | TENSOR)


cdef inline Tensor* new_tensor(
    Heap* heap, int64_t dtype, Words shape, int64_t count, int64_t capacity
) noexcept nogil:
    """A tensor that owns `capacity` bytes."""
    offset = align_up(sizeof(Tensor) + shape.count * sizeof(int64_t))
    if guards.side:
        offset = guards.page + guarded_offset(capacity)
    tensor = <Tensor*>new_object(heap, TENSOR, saturating_add(offset, capacity))
    if tensor != NULL:
        if guards.side:
            guard_buffer(<char*>tensor + guards.page, capacity)
        tensor.data = <char*>tensor + offset
        tensor.owner = tensor
        tensor.count = count
        tensor.dtype = dtype
        tensor.rank = shape.count
        for axis in range(shape.count):
            shape_of(tensor).items[axis] = shape.items[axis]
    return tensor


cdef inline Tensor* new_tensor_on(
    Heap* heap, int64_t device, int64_t dtype, Words shape, int64_t count, int64_t capacity
) noexcept nogil:
    tensor = new_tensor(heap, dtype, shape, count, capacity if device == HOST else sizeof(GpuBlock))
    if tensor == NULL or device == HOST:
        return tensor
    data = add_gpu_block(heap, &tensor.header, device, capacity)
    if data == NULL:
        return NULL
    tensor.data = data
    return tensor


cdef inline Tensor* new_view(
    Heap* heap, int64_t dtype, Words shape, int64_t count, char* data, Tensor* owner
) noexcept nogil:
    view = new_tensor(heap, dtype, shape, count, 0)
    if view != NULL:
        view.owner = owner
        if owner != NULL:
            retain_object(&owner.header)
        if data != NULL:  # A host may give no address for an empty tensor.
            view.data = data
    return view


cdef Tensor* new_copy(
    Heap* heap, int64_t dtype, Words shape, int64_t count, const void* data
) noexcept nogil:
    size = count * dtype_bytes(dtype)
    copy = new_tensor(heap, dtype, shape, count, size)
    if copy != NULL:
        memcpy(copy.data, data, size)
    return copy


cdef inline Tensor* copy_tensor(Heap* heap, Tensor* tensor) noexcept nogil:
    """A copy on the same device that is complete on return."""
    cdef int status
    copy = copy_to_device(heap, tensor, tensor.header.device, &status)
    if copy != NULL and copy.header.device != HOST and gpu_wait(copy.header.device):
        release_object(heap, &copy.header)
        return NULL
    return copy


cdef Tensor* copy_to_device(Heap* heap, Tensor* tensor, int64_t device, int* status) noexcept nogil:
    """`status` is the driver's, for the copying alone."""
    size = data_bytes(tensor)
    status[0] = CUDA_SUCCESS
    copy = new_tensor_on(heap, device, tensor.dtype, shape_of(tensor), tensor.count, size)
    if copy != NULL:
        status[0] = copy_bytes(device, copy.data, tensor.header.device, tensor.data, size)
        if status[0]:
            release_object(heap, &copy.header)
            return NULL
    return copy


cdef inline Value borrow_data(Heap* heap, int64_t dtype, Words shape, char* data) noexcept nogil:
    """The value of dense, aligned data that the host keeps alive."""
    if shape.count == 0:
        return scalar_at(dtype, data)
    view = new_view(heap, dtype, shape, count_elements(dtype, shape), data, NULL)
    return tensor_value(view) if view != NULL else nothing()
