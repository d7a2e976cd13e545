# What a register holds, and the counted objects behind it.

cdef enum Tag:
    EMPTY = 0
    SCALAR = 1
    ADDRESS = 2  # A slot in an arena. It owns nothing.
    CONSTANT = 7  # A tensor that the executable owns.
    # From here on, a value holds one count of its object.
    TENSOR = 8
    ARENA = 9
    # From here on, the object is a Record.
    TUPLE = 10
    DATA = 11
    CLOSURE = 12
    REFERENCE = 13

cdef enum:
    TAG_BITS = 4
    TAG_MASK = 15
    COUNTED = 8  # The bit that all counted tags have.


cdef struct Value:
    int64_t bits  # What a kernel is handed: a scalar's value, or the address of data.
    uintptr_t tagged  # The tag, under an object's address or a scalar's dtype.


cdef struct Object:
    int64_t holders
    int64_t size  # Of its block.
    Object* next  # For walking over objects with neither recursion nor allocation.
    uint8_t tag
    uint8_t is_shared  # Other threads may hold it, so its count is atomic.
    uint8_t is_exported  # The host has its data, and may write to it.
    uint8_t is_lent  # So has a consumer of DLPack, whose streams may still be using it.
    uint8_t device  # Of its data.


cdef struct GpuBlock:  # The last part of a tensor or an arena that owns memory on a GPU.
    char* data
    int64_t size


cdef struct Tensor:  # Its shape follows it, and then the data if it is its own owner.
    Object header
    char* data
    Tensor* owner  # Whose block holds the data. NULL for an input's or a constant's.
    int64_t count  # Of elements.
    int32_t dtype
    int32_t rank


cdef struct Record:  # Its fields follow it.
    Object header
    int64_t label  # A data value's constructor, or a closure's function.
    int64_t count


cdef struct Cell:
    # Only a reference can close a cycle, so a run lists its cells and empties them when it ends.
    Record record
    Value value
    Cell* next
    Cell** link  # What points here, or NULL if the cell is in no list.


cdef inline Tag tag_of(Value value) noexcept nogil:
    return <Tag>(value.tagged & TAG_MASK)


cdef inline Object* object_of(Value value) noexcept nogil:
    return <Object*>(value.tagged & ~<uintptr_t>TAG_MASK)


cdef inline Tensor* tensor_of(Value value) noexcept nogil:
    return <Tensor*>object_of(value)


cdef inline Record* record_of(Value value) noexcept nogil:
    return <Record*>object_of(value)


cdef inline bint is_tensor(Value value) noexcept nogil:
    return tag_of(value) == TENSOR or tag_of(value) == CONSTANT


cdef inline Value nothing() noexcept nogil:
    return Value(0, EMPTY)


# Counting


cdef inline void hold(Object* target) noexcept nogil:
    if target.is_shared:
        add_atomic(&target.holders, 1)
    else:
        target.holders += 1


cdef inline bint let_go(Object* target) noexcept nogil:
    """Whether that was the last holder."""
    if target.is_shared:
        return add_atomic(&target.holders, -1) == 0
    target.holders -= 1
    return target.holders == 0


cdef inline Value retain(Value value) noexcept nogil:
    if value.tagged & COUNTED:
        hold(object_of(value))
    return value


cdef inline void release(Heap* heap, Value value) noexcept nogil:
    if value.tagged & COUNTED:
        release_object(heap, object_of(value))


cdef inline void assign(Heap* heap, Value* place, Value value) noexcept nogil:
    """Moves `value` into `place`."""
    earlier = place[0]
    place[0] = value
    release(heap, earlier)


cdef void release_object(Heap* heap, Object* target) noexcept nogil:
    cdef Object* dead = NULL
    drop(target, &dead)
    while dead != NULL:
        target = dead
        dead = target.next
        if target.tag == TENSOR:
            owner = <Object*>(<Tensor*>target).owner
            if owner != NULL and owner != target:
                drop(owner, &dead)
            elif owner == target and target.device != HOST:
                free_gpu_block(heap, target)
        elif target.tag == ARENA and target.device != HOST:
            free_gpu_block(heap, target)
        elif target.tag >= TUPLE:
            fields = fields_of(<Record*>target)
            for index in range((<Record*>target).count):
                if fields[index].tagged & COUNTED:
                    drop(object_of(fields[index]), &dead)
            if target.tag == REFERENCE:
                unlist_cell(<Cell*>target)
        deallocate(heap, target, target.size)


cdef inline void drop(Object* target, Object** dead) noexcept nogil:
    if let_go(target):
        target.next = dead[0]
        dead[0] = target


cdef inline Object* new_object(Heap* heap, Tag tag, int64_t size) noexcept nogil:
    created = <Object*>allocate(heap, size)
    if created != NULL:
        created[0] = Object(1, size, NULL, tag, False, False, False, HOST)
    return created


cdef inline GpuBlock* gpu_block_of(Object* owner) noexcept nogil:
    return <GpuBlock*>(<char*>owner + owner.size) - 1


cdef char* add_gpu_block(Heap* heap, Object* owner, int64_t device, int64_t size) noexcept nogil:
    """The data of a new object that has room for a GpuBlock. A failure frees the object."""
    cdef char* data = NULL
    cdef int status = CUDA_SUCCESS
    if size <= LARGEST_BLOCK and (heap == NULL or heap.used + size <= heap.limit):
        status = gpu_allocate(device, size, &data)
    if data == NULL:
        release_object(heap, owner)
        if heap != NULL:
            heap.refused, heap.driver_status = size, status
        return NULL
    owner.device = device
    gpu_block_of(owner)[0] = GpuBlock(data, size)
    if heap != NULL:
        heap.used += size
    return data


cdef void free_gpu_block(Heap* heap, Object* owner) noexcept nogil:
    block = gpu_block_of(owner)
    gpu_free(owner.device, block.data, owner.is_lent)
    if heap != NULL:
        heap.used -= block.size


# Scalars


cdef inline Value scalar(int64_t dtype, int64_t bits) noexcept nogil:
    return Value(bits, dtype << TAG_BITS | SCALAR)


cdef inline int64_t scalar_dtype(Value value) noexcept nogil:
    return value.tagged >> TAG_BITS


cdef Value scalar_at(int64_t dtype, const char* address) noexcept nogil:
    cdef int64_t bits
    size = dtype_bytes(dtype)
    cdef bint is_signed = DTYPE_INT8 <= dtype <= DTYPE_INT64
    if size == 8:
        bits = (<int64_t*>address)[0]
    elif size == 4:
        bits = <int64_t>(<int32_t*>address)[0] if is_signed else <int64_t>(<uint32_t*>address)[0]
    elif size == 2:
        bits = <int64_t>(<int16_t*>address)[0] if is_signed else <int64_t>(<uint16_t*>address)[0]
    else:
        bits = <int64_t>(<int8_t*>address)[0] if is_signed else <int64_t>(<uint8_t*>address)[0]
    return scalar(dtype, bits != 0 if dtype == DTYPE_BOOL else bits)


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
    tensor = <Tensor*>new_object(heap, TENSOR, saturating_add(offset, capacity))
    if tensor != NULL:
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
            hold(&owner.header)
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


cdef inline Value borrow(Heap* heap, int64_t dtype, Words shape, char* data) noexcept nogil:
    """The value of dense, aligned data that the host keeps alive."""
    if shape.count == 0:
        return scalar_at(dtype, data)
    view = new_view(heap, dtype, shape, count_elements(dtype, shape), data, NULL)
    return tensor_value(view) if view != NULL else nothing()


# Records


cdef inline Value* fields_of(Record* record) noexcept nogil:
    return <Value*>(record + 1)


cdef inline Value record_value(Record* record) noexcept nogil:
    return Value(0, <uintptr_t>record | record.header.tag)


cdef inline Record* new_record(Heap* heap, Tag tag, int64_t label, int64_t count) noexcept nogil:
    """The caller fills in the fields."""
    size = sizeof(Cell) if tag == REFERENCE else sizeof(Record) + count * sizeof(Value)
    record = <Record*>new_object(heap, tag, size)
    if record != NULL:
        record.label = label
        record.count = count
    return record


cdef void list_cell(Cell* cell, Cell** cells) noexcept nogil:
    cell.next = cells[0]
    cell.link = cells
    if cell.next != NULL:
        cell.next.link = &cell.next
    cells[0] = cell


cdef void unlist_cell(Cell* cell) noexcept nogil:
    if cell.link != NULL:
        cell.link[0] = cell.next
        if cell.next != NULL:
            cell.next.link = cell.link
        cell.link = NULL
