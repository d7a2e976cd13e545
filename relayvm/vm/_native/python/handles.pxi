# Handles, with which Python builds nested values and takes them apart.

cdef dict KINDS = {
    SCALAR: "tensor",
    CONSTANT: "tensor",
    TENSOR: "tensor",
    TUPLE: "tuple",
    DATA: "data",
    CLOSURE: "function",
    REFERENCE: "reference",
}


@cython.final
@cython.no_gc
cdef class Handle:
    """Holds one value of the VM."""

    cdef Value value
    cdef object lenders  # What keeps borrowed memory alive.

    def __dealloc__(self):
        release(NULL, self.value)

    @staticmethod
    def of_tensor(given, dtype):
        """None if `given` has to be converted first. A Python number would take `dtype`."""
        handle = new_handle(nothing(), given)
        if not take_as_is(NULL, given, DTYPE_CODES.get(dtype, UNKNOWN_DTYPE), &handle.value):
            return None
        if tag_of(handle.value) == EMPTY:
            raise errors.OutOfMemoryError("out of memory for the inputs")
        return handle

    @staticmethod
    def of_tuple(fields):
        return record_handle(TUPLE, 0, tuple(fields))

    @staticmethod
    def of_data(int64_t constructor, fields):
        return record_handle(DATA, constructor, tuple(fields))

    @property
    def kind(self):
        """As in a ValueType."""
        kind = KINDS.get(tag_of(self.value))
        if kind is None:
            raise ExecutionError("the bytecode is wrong: its result holds no value")
        return kind

    @property
    def identity(self):
        """Equal for all handles of one value that has fields. None for other values."""
        if tag_of(self.value) < TUPLE or record_of(self.value).count == 0:
            return None
        return <uintptr_t>record_of(self.value)

    @property
    def constructor(self):
        return self.record().label

    def fields(self):
        record = self.record()
        fields = fields_of(record)
        return [new_handle(retain(fields[index]), self.lenders) for index in range(record.count)]

    def export(self):
        """The tensor, in memory that nothing else can reach."""
        if not is_array(self.value):
            raise TypeError("the value is not a tensor")
        return export_array(self.value)

    def share(self):
        """Lets the value outlive its run and its inputs."""
        if not mark_shared(NULL, &self.value):
            raise errors.OutOfMemoryError("out of memory for the results")
        self.lenders = None

    cdef Record* record(self) except NULL:
        if not TUPLE <= tag_of(self.value) <= DATA:
            raise TypeError("the value has no fields")
        return record_of(self.value)


cdef Handle new_handle(Value value, lenders):
    cdef Handle handle = Handle.__new__(Handle)
    handle.value = value
    handle.lenders = lenders
    return handle


cdef Handle record_handle(Tag tag, int64_t label, tuple fields):
    cdef Handle field
    record = new_record(NULL, tag, label, len(fields))
    if record == NULL:
        raise errors.OutOfMemoryError("out of memory for the inputs")
    memset(fields_of(record), 0, record.count * sizeof(Value))
    handle = new_handle(record_value(record), fields)
    for index, field in enumerate(fields):
        fields_of(record)[index] = retain(field.value)
    return handle
