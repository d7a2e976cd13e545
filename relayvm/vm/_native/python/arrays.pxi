# NDArray, and NumPy's arrays as values.

cdef enum:
    GPU_ALIGNMENT = 16  # Of the widest load that a kernel makes.

cdef extern from "numpy/arrayobject.h":
    object PyArray_NewFromDescr(
        type subtype, cnp.dtype descr, int rank, void* shape, void* strides, void* data, int flags,
        void* prototype
    )


cdef inline int64_t borrowable_dtype(cnp.ndarray array) except -2:
    """The array's dtype, or UNKNOWN_DTYPE if kernels cannot read its memory as it is."""
    # It need not be aligned: weights that are mapped from a safetensors file may start anywhere.
    if not (cnp.PyArray_IS_C_CONTIGUOUS(array) and cnp.PyArray_ISNOTSWAPPED(array)):
        return UNKNOWN_DTYPE
    number = cnp.PyArray_TYPE(array)
    if number < 32:
        return dtypes_by_number[number]
    return DTYPE_CODES.get((<object>array).dtype.name, UNKNOWN_DTYPE)  # One of ml_dtypes.


cdef inline Words array_shape(cnp.ndarray array) noexcept:
    return Words(cnp.PyArray_NDIM(array), <int64_t*>cnp.PyArray_DIMS(array))


cdef inline bint take_as_is(Heap* heap, object given, int64_t declared, Value* place) except -1:
    """Tries to use an array or a number without converting it.

    If memory runs out, this returns True with `place` left empty.
    """
    cdef Tensor* tensor
    if isinstance(given, NDArray):
        tensor = (<NDArray>given).tensor
        place[0] = borrow_data(heap, tensor.dtype, shape_of(tensor), tensor.data)
        if is_tensor(place[0]):
            tensor_of(place[0]).header.device = tensor.header.device
        return True
    if isinstance(given, cnp.generic):  # Its bits are copied, so the array need not last.
        given = np.asarray(given)
    if not cnp.PyArray_CheckExact(given):
        return take_number(given, declared, place)
    dtype = borrowable_dtype(<cnp.ndarray>given)
    if dtype == UNKNOWN_DTYPE:
        return False
    data = cnp.PyArray_BYTES(<cnp.ndarray>given)
    place[0] = borrow_data(heap, dtype, array_shape(<cnp.ndarray>given), data)
    return True


cdef bint take_number(object given, int64_t dtype, Value* place) except -1:
    """Takes a Python number that plainly fits. vm/arrays.py judges all others."""
    cdef double wide
    cdef volatile float narrow  # So that the rounding stays between the changes of state.
    if type(given) is bool and dtype == DTYPE_BOOL:
        place[0] = scalar(dtype, given)
    elif type(given) is int and DTYPE_INT8 <= dtype <= DTYPE_INT64:
        if given.bit_length() >= 8 * dtype_bytes(dtype):
            return False
        place[0] = scalar(dtype, given)
    elif type(given) is float and dtype == DTYPE_FLOAT64:
        wide = given
        place[0] = scalar_at(dtype, <char*>&wide)
    elif type(given) is float and dtype == DTYPE_FLOAT32 and abs(<double>given) <= FLT_MAX:
        callers_floats = enter_default_floats()
        narrow = given
        leave_default_floats(callers_floats)
        place[0] = scalar_at(dtype, <char*>&narrow)
    else:
        return False
    return True


cdef object FOR_A_RESULT = object()


@cython.final
@cython.no_gc
@cython.freelist(16)
cdef class NDArray:
    """A tensor that owns its memory. `NDArray(data)` copies anything that NumPy takes."""

    cdef Tensor* tensor
    cdef object lender  # Keeps the memory alive, if that is another library's.

    def __cinit__(self, data):
        cdef cnp.ndarray dense
        if data is FOR_A_RESULT:
            return
        array = np.asarray(resolved(data))
        if array.dtype.name not in dtypes.ALL:
            raise InputError(f"an NDArray cannot have dtype {array.dtype}")
        dtype = dtypes.ALL.index(array.dtype.name)
        dense = np.asarray(array, numpy_dtype(dtype), order="C")
        self.tensor = new_copy(NULL, dtype, array_shape(dense), array.size, cnp.PyArray_DATA(dense))
        if self.tensor == NULL:
            raise MemoryError()

    def __dealloc__(self):
        if self.tensor != NULL:
            release_object(NULL, &self.tensor.header)

    @property
    def shape(self):
        shape = shape_of(self.tensor)
        return tuple([shape.items[axis] for axis in range(shape.count)])

    @property
    def dtype(self):
        return dtypes.ALL[self.tensor.dtype]

    @property
    def device(self):
        device = self.tensor.header.device
        return cpu() if device == HOST else cuda(device - 1)

    cpdef numpy(self):
        """A NumPy array over the same memory, or over a copy of a GPU's."""
        if self.tensor.header.device != HOST:
            return copy_array(self, cpu()).numpy()
        shape = shape_of(self.tensor)
        descr = numpy_dtype(self.tensor.dtype)
        Py_INCREF(descr)  # Both calls below steal a reference.
        array = PyArray_NewFromDescr(
            cnp.ndarray, descr, shape.count, shape.items, NULL, self.tensor.data,
            cnp.NPY_ARRAY_CARRAY, NULL
        )
        Py_INCREF(self)
        cnp.PyArray_SetBaseObject(array, self)
        return array

    def copyfrom(self, source):
        """Overwrite the elements with those of an array of the same shape."""
        mine, given = numpy_dtype(self.tensor.dtype), np.asarray(resolved(source))
        if given.shape != self.shape or not np.can_cast(given.dtype, mine, "same_kind"):
            raise InputError(
                f"cannot copy {given.dtype} of shape {given.shape} "
                f"into {self.dtype} of shape {self.shape}"
            )
        self[...] = given
        return self

    def copyto(self, target):
        """Copy into another NDArray, or into a new one on a device."""
        if isinstance(target, NDArray):
            return target.copyfrom(self)
        if not isinstance(target, Device):
            raise InputError(f"can copy only to an NDArray or to a device, not to {target!r}")
        return copy_array(self, target)

    def __setitem__(self, index, values):
        elements = self.numpy()
        elements[index] = resolved(values)
        if self.tensor.header.device != HOST:
            upload_elements(self.tensor, elements)

    def asnumpy(self):
        """TVM's older name for `numpy`."""
        return self.numpy()

    def same_as(self, other):
        return self is other

    def to_dlpack(self):
        return self.__dlpack__()

    def __array__(self, dtype=None, copy=None):
        if copy is False and self.tensor.header.device != HOST:
            raise ValueError(f"NumPy cannot share the memory of {self.device}")
        return np.array(self.numpy(), dtype=dtype, copy=copy)

    def __dlpack__(self, **options):
        dtype = self.tensor.dtype
        if dtype > DTYPE_FLOAT8_E8M0FNU:
            raise BufferError(f"DLPack packs {self.dtype} several to a byte; use numpy()")
        if self.tensor.header.device != HOST:
            return gpu_capsule(self, options)
        if not is_foreign_to_numpy(dtype):
            return self.numpy().__dlpack__(**options)
        capsule = self.numpy().view(f"u{dtype_bytes(dtype)}").__dlpack__(**options)
        return with_dtype(capsule, dtype_to_dlpack(dtype))

    def __dlpack_device__(self):
        device = dlpack_device(self.tensor)
        return device.device_type, device.device_id

    def __reduce__(self):
        return NDArray, (self.numpy(),)

    def __repr__(self):
        values = np.array2string(self.numpy(), separator=", ", prefix="NDArray(")
        place = "" if self.tensor.header.device == HOST else f", device={self.device}"
        return f"NDArray({values}, shape={self.shape}, dtype={self.dtype}{place})"


cdef inline NDArray array_of(Tensor* tensor, str purpose):
    """An array that takes over one count of a new tensor. NULL means that memory ran out."""
    if tensor == NULL:
        raise errors.OutOfMemoryError(f"out of memory for {purpose}")
    cdef NDArray array = NDArray.__new__(NDArray, FOR_A_RESULT)
    array.tensor = tensor
    return array


cdef inline NDArray export_array(Value value):
    return array_of(export_tensor(value), "the results")


cdef NDArray copy_array(NDArray array, target):
    return array_of(copy_to_target(array.tensor, target), "a copy")


cdef object gpu_capsule(NDArray array, dict options):
    """An array is always complete, so the consumer's stream has nothing to wait for."""
    wanted, copy, version = map(options.get, ("dl_device", "copy", "max_version"))
    if wanted is not None and tuple(wanted) != array.__dlpack_device__():
        if tuple(wanted) != (<int>kDLCPU, 0) or copy is False:
            raise BufferError(f"the array is on {array.device}, and must be copied to get there")
        return marked_as_copy(copy_array(array, cpu()).__dlpack__(max_version=version))
    if not copy and array.tensor.owner != NULL:
        return lend_in_capsule(array.tensor, version)
    if copy is False:
        raise BufferError("the array's memory is another library's, and must be copied to be lent")
    array = copy_array(array, array.device)
    return marked_as_copy(lend_in_capsule(array.tensor, version))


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
