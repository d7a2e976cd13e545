# Copies between devices, with failures as Python's exceptions.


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
    if not check_status(status, "copy an array", &error):
        raise exception_for(&error)
    return 0


cdef Tensor* copy_to_target(Tensor* tensor, target) except NULL:
    """A copy on the `Device` target. The copy is complete on return."""
    cdef Tensor* copy
    cdef int status
    cdef int64_t device = open_array_device(target)
    if tensor.rank == 0:  # The VM holds those in registers.
        device = HOST
    if device != HOST and tensor.header.device not in (HOST, device):
        staged = copy_to_target(tensor, cpu())
        try:
            return copy_to_target(staged, target)
        finally:
            release_object(NULL, &staged.header)
    with nogil:
        copy = copy_to_device(NULL, tensor, device, &status)
        status = status or (gpu_wait(device) if device != HOST else CUDA_SUCCESS)
    if status and copy != NULL:
        release_object(NULL, &copy.header)
    check_copy(status)
    if copy == NULL:
        raise errors.OutOfMemoryError(f"out of memory for an array on {target}")
    return copy


cdef int upload_elements(Tensor* tensor, cnp.ndarray elements) except -1:
    device, size = tensor.header.device, data_bytes(tensor)
    status = copy_bytes(device, tensor.data, HOST, cnp.PyArray_BYTES(elements), size)
    return check_copy(status or gpu_wait(device))
