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


cdef class DisguisingProducer:
    cdef object producer
    cdef int64_t dtype

    def __dlpack__(self, **options):
        capsule = self.producer.__dlpack__(**options)
        tensor = tensor_in(capsule)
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
