# NumPy does all of the DLPack protocol but bfloat16 and float8, which pass through it as integers.


cdef inline bint is_foreign_to_numpy(int64_t dtype) noexcept:
    return dtype == DTYPE_BFLOAT16 or dtype >= DTYPE_FLOAT8_E4M3FN


cdef DLTensor* tensor_in(capsule) except NULL:
    if PyCapsule_IsValid(capsule, "dltensor_versioned"):
        managed = <DLManagedTensorVersioned*>PyCapsule_GetPointer(capsule, "dltensor_versioned")
        if managed.version.major != 1:
            raise BufferError(f"DLPack version {managed.version.major} is not supported")
        return &managed.dl_tensor
    return <DLTensor*>PyCapsule_GetPointer(capsule, "dltensor")


cdef int require_data(DLTensor* tensor) except -1:
    """PyTorch exports a null pointer for a tensor that only stands for its values."""
    if tensor.data == NULL and count_elements(DTYPE_BOOL, Words(tensor.ndim, tensor.shape)) != 0:
        raise BufferError("it has no memory of its own")
    return 0


cpdef bint is_negated(given) except -1:
    """Whether it is a PyTorch tensor whose memory holds the negatives of its values.

    That is a flag which DLPack does not carry. The one for conjugation is only on complex tensors.
    """
    return hasattr(given, "resolve_neg") and given.is_neg()


cpdef resolved(given):
    """`given`, or else a copy whose memory holds its values."""
    return given.resolve_neg() if is_negated(given) else given


cdef class DisguisingProducer:
    cdef object producer
    cdef int64_t dtype

    def __dlpack__(self, **options):
        capsule = self.producer.__dlpack__(**options)
        tensor = tensor_in(capsule)
        require_data(tensor)
        self.dtype = dtype_from_dlpack(tensor.dtype)
        if is_foreign_to_numpy(self.dtype):
            tensor.dtype.code = kDLUInt
        return capsule

    def __dlpack_device__(self):
        return self.producer.__dlpack_device__()


def from_dlpack(producer):
    """A NumPy array over a DLPack tensor's memory."""
    cdef DisguisingProducer disguise = DisguisingProducer()
    disguise.producer = producer
    array = np.from_dlpack(disguise)
    return array.view(numpy_dtype(disguise.dtype)) if is_foreign_to_numpy(disguise.dtype) else array
