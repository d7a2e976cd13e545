# NumPy does all of the DLPack protocol but bfloat16 and float8, which pass through it as integers.

cdef enum:
    DLPACK_IS_COPIED = 2  # A flag.


cdef inline bint is_foreign_to_numpy(int64_t dtype) noexcept:
    return dtype == DTYPE_BFLOAT16 or dtype >= DTYPE_FLOAT8_E4M3FN


cdef DLManagedTensorVersioned* versioned_in(capsule) noexcept:
    """NULL for a capsule from before DLPack 1, or one that a consumer has taken and so renamed."""
    if not PyCapsule_IsValid(capsule, "dltensor_versioned"):
        return NULL
    return <DLManagedTensorVersioned*>PyCapsule_GetPointer(capsule, "dltensor_versioned")


cdef DLTensor* tensor_in(capsule) except NULL:
    managed = versioned_in(capsule)
    if managed == NULL:
        return <DLTensor*>PyCapsule_GetPointer(capsule, "dltensor")
    if managed.version.major != 1:
        raise BufferError(f"DLPack version {managed.version.major} is not supported")
    return &managed.dl_tensor


cdef object with_dtype(capsule, DLDataType dtype):
    tensor_in(capsule).dtype = dtype
    managed = versioned_in(capsule)
    if managed != NULL:
        managed.version.minor = max(managed.version.minor, first_minor_version(dtype))
    return capsule


cdef object marked_as_copy(capsule):
    managed = versioned_in(capsule)
    if managed != NULL:
        managed.flags |= DLPACK_IS_COPIED
    return capsule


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


# NumPy holds no GPU's memory, so capsules for that are made here.


cdef struct LegacyManagedTensor:  # DLPack's from before version 1.
    DLTensor dl_tensor
    DLManagedTensorVersioned* manager_ctx
    void (*deleter)(LegacyManagedTensor*) noexcept nogil


cdef object lend_in_capsule(Tensor* tensor, max_version):
    tensor.owner.header.is_lent = True
    tensor.header.is_shared = True  # The deleter may run on any thread.
    retain_object(&tensor.header)
    managed = wrap_in_dlpack(tensor)
    if managed == NULL:
        raise MemoryError()
    if (max_version or (0, 0))[0] >= 1:
        return PyCapsule_New(managed, "dltensor_versioned", drop_capsule)
    legacy = <LegacyManagedTensor*>allocate_zeros(1, sizeof(LegacyManagedTensor))
    if legacy == NULL:
        delete_dlpack(managed)
        raise MemoryError()
    legacy[0] = LegacyManagedTensor(managed.dl_tensor, managed, delete_legacy)
    return PyCapsule_New(legacy, "dltensor", drop_capsule)


cdef void delete_legacy(LegacyManagedTensor* legacy) noexcept nogil:
    delete_dlpack(legacy.manager_ctx)
    free(legacy)


cdef void drop_capsule(object capsule) noexcept:
    managed = versioned_in(capsule)
    if managed != NULL:
        delete_dlpack(managed)
    elif PyCapsule_IsValid(capsule, "dltensor"):
        delete_legacy(<LegacyManagedTensor*>PyCapsule_GetPointer(capsule, "dltensor"))
