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
    uint8_t is_checked  # It is part of an input, and run/arguments.pxi has met it.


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


cdef inline bint is_array(Value value) noexcept nogil:
    return is_tensor(value) or tag_of(value) == SCALAR


cdef inline int64_t device_of(Value value) noexcept nogil:
    return tensor_of(value).header.device if is_tensor(value) else HOST


cdef inline Value nothing() noexcept nogil:
    return Value(0, EMPTY)


# Reference counts
#
# `is_shared` is set before another thread can reach the object, and is never cleared. Each update
# of a shared count releases and acquires, so the holder that frees it is after all others' reads.


cdef inline void retain_object(Object* target) noexcept nogil:
    if target.is_shared:
        add_atomic(&target.holders, 1)
    else:
        target.holders += 1


cdef inline bint drop_holder(Object* target) noexcept nogil:
    """Takes one holder away, and returns whether it was the last."""
    if target.is_shared:
        return add_atomic(&target.holders, -1) == 0
    target.holders -= 1
    return target.holders == 0


cdef inline Value retain(Value value) noexcept nogil:
    if value.tagged & COUNTED:
        retain_object(object_of(value))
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
    drop_or_queue(target, &dead)
    while dead != NULL:
        target = dead
        dead = target.next
        if target.tag == TENSOR:
            owner = <Object*>(<Tensor*>target).owner
            if owner != NULL and owner != target:
                drop_or_queue(owner, &dead)
            elif owner == target and target.device != HOST:
                free_gpu_block(heap, target)
        elif target.tag == ARENA and target.device != HOST:
            free_gpu_block(heap, target)
        elif target.tag >= TUPLE:
            fields = fields_of(<Record*>target)
            for index in range((<Record*>target).count):
                if fields[index].tagged & COUNTED:
                    drop_or_queue(object_of(fields[index]), &dead)
            if target.tag == REFERENCE:
                unlist_cell(<Cell*>target)
        deallocate(heap, target, target.size)


cdef inline void drop_or_queue(Object* target, Object** dead) noexcept nogil:
    if drop_holder(target):
        target.next = dead[0]
        dead[0] = target


cdef inline Object* new_object(Heap* heap, Tag tag, int64_t size) noexcept nogil:
    created = <Object*>allocate(heap, size)
    if created != NULL:
        created[0] = Object(1, size, NULL, tag, False, False, False, HOST, False)
    return created


cdef inline GpuBlock* gpu_block_of(Object* owner) noexcept nogil:
    return <GpuBlock*>(<char*>owner + owner.size) - 1


cdef char* add_gpu_block(Heap* heap, Object* owner, int64_t device, int64_t size) noexcept nogil:
    """The data of a new object that has room for a GpuBlock. A failure frees the object."""
    cdef char* data = NULL
    cdef int status = CUDA_SUCCESS
    if size <= MAX_BLOCK_BYTES and (heap == NULL or heap.used + size <= heap.limit):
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
    """An input's address need not be aligned."""
    cdef int64_t bits = 0
    cdef int32_t word = 0
    cdef int16_t half = 0
    size = dtype_bytes(dtype)
    cdef bint is_signed = DTYPE_INT8 <= dtype <= DTYPE_INT64
    if size == 8:
        memcpy(&bits, address, 8)
    elif size == 4:
        memcpy(&word, address, 4)
        bits = <int64_t>word if is_signed else <int64_t><uint32_t>word
    elif size == 2:
        memcpy(&half, address, 2)
        bits = <int64_t>half if is_signed else <int64_t><uint16_t>half
    else:
        bits = <int64_t>(<int8_t*>address)[0] if is_signed else <int64_t>(<uint8_t*>address)[0]
    return scalar(dtype, bits != 0 if dtype == DTYPE_BOOL else bits)


# Records: tuples, data values, closures and references, which are all a label and some fields


cdef inline Value* fields_of(Record* record) noexcept nogil:
    return <Value*>(record + 1)


cdef inline Value record_value(Record* record) noexcept nogil:
    return Value(0, <uintptr_t>record | record.header.tag)


cdef inline Record* new_record(Heap* heap, Tag tag, int64_t label, int64_t count) noexcept nogil:
    """A record whose fields the caller must fill in."""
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
