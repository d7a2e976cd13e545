# NDArrays on a GPU: copies between devices, and DLPack with its rules for streams.

from cpython.pycapsule cimport PyCapsule_New

cdef enum:
    GPU_ALIGNMENT = 16  # Of the widest load that a kernel makes.


cdef struct LegacyManagedTensor:  # DLPack's from before version 1.
    DLTensor dl_tensor
    DLManagedTensorVersioned* manager_ctx
    void (*deleter)(LegacyManagedTensor*) noexcept nogil


cdef int64_t open_array_device(device) except -1:
    cdef RelayvmError error
    if device == cpu():
        return HOST
    if device.kind != "cuda":
        raise errors.UnsupportedError(f"arrays live on {cpu()} or on a GPU, not on {device!r}")
    if not open_gpu(device.index, &error):
        raise errors.UnsupportedError(error.message.decode(errors="replace"))
    return device.index + 1


cdef int check_copy(int status) except -1:
    cdef RelayvmError error
    if not succeeds(status, "copy an array", &error):
        raise exception_for(&error)
    return 0


cdef NDArray copy_array(NDArray array, target):
    cdef NDArray copy = NDArray.__new__(NDArray, FOR_A_RESULT)
    cdef int status
    cdef int64_t device = open_array_device(target)
    if array.tensor.rank == 0:  # The VM holds those in registers.
        device = HOST
    if device != HOST and array.tensor.header.device not in (HOST, device):
        array = copy_array(array, cpu())
    with nogil:
        copy.tensor = copy_to_device(NULL, array.tensor, device, &status)
        status = status or (gpu_wait(device) if device != HOST else CUDA_SUCCESS)
    check_copy(status)
    if copy.tensor == NULL:
        raise ExecutionError(f"out of memory for an array on {target}")
    return copy


cdef int upload(NDArray array, cnp.ndarray elements) except -1:
    device, size = array.tensor.header.device, data_bytes(array.tensor)
    status = copy_bytes(device, array.tensor.data, HOST, cnp.PyArray_BYTES(elements), size)
    return check_copy(status or gpu_wait(device))


# Giving. An array is always complete, so the consumer's stream has nothing to wait for.


cdef object gpu_capsule(NDArray array, dict options):
    wanted = options.get("dl_device")
    if wanted is not None and tuple(wanted) != array.__dlpack_device__():
        if tuple(wanted) != (<int>kDLCPU, 0) or options.get("copy") is False:
            raise BufferError(f"the array is on {array.device}, and must be copied to get there")
        return copy_array(array, cpu()).__dlpack__(max_version=options.get("max_version"))
    if options.get("copy") or array.tensor.owner == NULL:
        array = copy_array(array, array.device)
    array.tensor.owner.header.is_lent = True
    array.tensor.header.is_shared = True  # The deleter may run on any thread.
    hold(&array.tensor.header)
    managed = manage(array.tensor)
    if managed == NULL:
        raise MemoryError()
    if (options.get("max_version") or (0, 0))[0] >= 1:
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
    """A consumer that took the tensor has renamed the capsule."""
    if PyCapsule_IsValid(capsule, "dltensor_versioned"):
        delete_dlpack(<DLManagedTensorVersioned*>PyCapsule_GetPointer(capsule, "dltensor_versioned"))
    elif PyCapsule_IsValid(capsule, "dltensor"):
        delete_legacy(<LegacyManagedTensor*>PyCapsule_GetPointer(capsule, "dltensor"))


# Taking


def from_gpu_dlpack(producer):
    """An array over a tensor on a GPU. Its producer makes our stream wait for what it computes."""
    cdef NDArray array = NDArray.__new__(NDArray, FOR_A_RESULT)
    target = cuda(producer.__dlpack_device__()[1])
    cdef int64_t device = open_array_device(target)
    array.lender = producer.__dlpack__(stream=<uintptr_t>nvidia.gpus[device].stream)
    given = tensor_in(array.lender)
    require_data(given)
    dtype, shape = dtype_from_dlpack(given.dtype), Words(given.ndim, given.shape)
    if dtype == UNKNOWN_DTYPE:
        raise BufferError("it has a dtype that relayvm lacks")
    count = count_elements(dtype, shape)
    if count < 0 or count > 0 and not is_dense(given):
        raise BufferError("a tensor on a GPU must be contiguous")
    data = <char*>given.data + given.byte_offset
    array.tensor = new_view(NULL, dtype, shape, count, data, NULL)
    if array.tensor == NULL:
        raise MemoryError()
    array.tensor.header.device = device
    is_usable = count > 0 and shape.count > 0 and <uintptr_t>data % GPU_ALIGNMENT == 0
    return array if is_usable else copy_array(array, target)
