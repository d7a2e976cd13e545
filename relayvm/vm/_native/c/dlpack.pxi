# Tensors to and from DLPack's structs.

cdef extern from "relayvm.h":
    enum:
        kDLCPU
        kDLCUDA
        kDLCUDAHost
        kDLInt
        kDLUInt
        kDLFloat
        kDLBfloat
        kDLFloat8_e4m3fn
        kDLBool

    ctypedef struct DLPackVersion:
        uint32_t major
        uint32_t minor

    ctypedef struct DLDevice:
        int32_t device_type
        int32_t device_id

    ctypedef struct DLDataType:
        uint8_t code
        uint8_t bits
        uint16_t lanes

    ctypedef struct DLTensor:
        void* data
        DLDevice device
        int32_t ndim
        DLDataType dtype
        int64_t* shape
        int64_t* strides
        uint64_t byte_offset

    ctypedef struct DLManagedTensorVersioned:
        DLPackVersion version
        void* manager_ctx
        void (*deleter)(DLManagedTensorVersioned*) noexcept nogil
        uint64_t flags
        DLTensor dl_tensor

cdef enum:
    UNKNOWN_DTYPE = -1


cdef DLDataType dtype_to_dlpack(int64_t dtype) noexcept nogil:
    cdef uint8_t code = kDLFloat
    if dtype == DTYPE_BOOL:
        code = kDLBool
    elif dtype == DTYPE_BFLOAT16:
        code = kDLBfloat
    elif DTYPE_INT8 <= dtype <= DTYPE_INT64:
        code = kDLInt
    elif DTYPE_UINT8 <= dtype <= DTYPE_UINT64:
        code = kDLUInt
    elif DTYPE_FLOAT8_E4M3FN <= dtype <= DTYPE_FLOAT8_E8M0FNU:  # DLPack has them in this order.
        code = kDLFloat8_e4m3fn + dtype - DTYPE_FLOAT8_E4M3FN
    elif dtype > DTYPE_FLOAT8_E8M0FNU:  # DLPack would pack these, so they go out as their bytes.
        code = kDLUInt
    return DLDataType(code, 8 * dtype_bytes(dtype), 1)


cdef inline uint32_t first_minor_version(DLDataType dtype) noexcept nogil:
    """The codes for float8 came with DLPack 1.1."""
    return dtype.code > kDLBool


cdef int64_t dtype_from_dlpack(DLDataType given) noexcept nogil:
    cdef int64_t dtype
    for dtype in range(DTYPE_COUNT):
        known = dtype_to_dlpack(dtype)
        if known.code == given.code and known.bits == given.bits and given.lanes == 1:
            return dtype
    return UNKNOWN_DTYPE


cdef bint import_dlpack(Run* run, const char* name, DLTensor* given, Value* place) noexcept nogil:
    """Borrows the data if it is dense and aligned, and copies it if not."""
    problem = dlpack_problem(given)
    if problem != NULL:
        return report(run.error, RELAYVM_INPUT_ERROR, 'input "%s" %s', name, problem)
    dtype = dtype_from_dlpack(given.dtype)
    shape = Words(given.ndim, given.shape)
    count = count_elements(dtype, shape)
    data = <char*>given.data + given.byte_offset
    if count == 0 or is_dense(given) and <uintptr_t>data % dtype_bytes(dtype) == 0:
        place[0] = borrow_data(run.heap, dtype, shape, data)
    else:
        dense = new_tensor(run.heap, dtype, shape, count, count * dtype_bytes(dtype))
        if dense != NULL:
            copy_strided(dense, data, given.strides)
            place[0] = tensor_value(dense)
            if shape.count == 0:
                write_register(run, place, scalar_at(dtype, dense.data))
    if tag_of(place[0]) == EMPTY:
        fail_allocation(run)
        return False
    return True


cdef const char* dlpack_problem(DLTensor* given) noexcept nogil:
    dtype = dtype_from_dlpack(given.dtype)
    if given.device.device_type not in (kDLCPU, kDLCUDAHost):
        return "is not in the host's memory"
    if dtype == UNKNOWN_DTYPE:
        return "has a dtype that relayvm lacks"
    if given.ndim < 0 or given.ndim > 0 and given.shape == NULL:
        return "has no shape"
    count = count_elements(dtype, Words(given.ndim, given.shape))
    if count < 0:
        return "has a negative or overflowing size"
    if count > 0 and given.data == NULL:
        return "has no data"
    return NULL


cdef bint is_dense(DLTensor* given) noexcept nogil:
    cdef int64_t stride = 1
    if given.strides != NULL:
        for axis in reversed(range(given.ndim)):
            if given.shape[axis] != 1 and given.strides[axis] != stride:
                return False
            stride *= given.shape[axis]
    return True


cdef void copy_strided(Tensor* dense, const char* data, int64_t* strides) noexcept nogil:
    cdef int64_t offset, rest
    shape = shape_of(dense)
    size = dtype_bytes(dense.dtype)
    if strides == NULL:
        memcpy(dense.data, data, data_bytes(dense))
        return
    for element in range(dense.count):
        offset = 0
        rest = element
        for axis in reversed(range(shape.count)):
            offset += rest % shape.items[axis] * strides[axis]
            rest //= shape.items[axis]
        memcpy(dense.data + element * size, data + offset * size, size)


cdef inline int64_t managed_bytes(int64_t rank) noexcept nogil:
    """The struct, and the strides that follow it."""
    return sizeof(DLManagedTensorVersioned) + rank * sizeof(int64_t)


cdef DLDevice dlpack_device(Tensor* tensor) noexcept nogil:
    device = tensor.header.device
    return DLDevice(kDLCPU, 0) if device == HOST else DLDevice(kDLCUDA, device - 1)


cdef DLManagedTensorVersioned* wrap_in_dlpack(Tensor* tensor) noexcept nogil:
    """Takes over one count of the tensor."""
    cdef int64_t stride = 1
    managed = <DLManagedTensorVersioned*>allocate(NULL, managed_bytes(tensor.rank))
    if managed == NULL:
        release_object(NULL, &tensor.header)
        return NULL
    shape = shape_of(tensor)
    strides = <int64_t*>(managed + 1)
    for axis in reversed(range(shape.count)):
        strides[axis] = stride
        stride *= shape.items[axis]
    managed.version = DLPackVersion(1, first_minor_version(dtype_to_dlpack(tensor.dtype)))
    managed.manager_ctx = tensor
    managed.deleter = delete_dlpack
    managed.flags = 0
    managed.dl_tensor = DLTensor(
        data=tensor.data,
        device=dlpack_device(tensor),
        ndim=tensor.rank,
        dtype=dtype_to_dlpack(tensor.dtype),
        shape=shape.items,
        strides=strides,
        byte_offset=0,
    )
    return managed


cdef void delete_dlpack(DLManagedTensorVersioned* managed) noexcept nogil:
    tensor = <Tensor*>managed.manager_ctx
    deallocate(NULL, managed, managed_bytes(tensor.rank))
    release_object(NULL, &tensor.header)
