# The quick way in for a nested value that needs no conversion, such as a parse tree.
#
# At anything else this gives None, and vm/convert.py converts the value or says what is wrong.

cdef enum:
    MAX_NESTING = 256  # These functions recurse on the C stack.
    UNREMEMBERED_PARTS = 4096  # Remembering costs about as much as taking, so small values skip it.


def plain_handle(given, type_, adt_class):
    """`type_` is a BoundType of vm/types.py."""
    return NestedInput(adt_class).take(given, type_, MAX_NESTING)


@cython.final
cdef class NestedInput:
    cdef object adt_class
    cdef dict taken  # By address and type, so that a part with several owners is taken once.
    cdef int64_t parts_met

    def __cinit__(self, adt_class):
        self.adt_class = adt_class
        self.taken = {}

    cdef Handle take(self, given, type_, int depth):
        kind = type_.kind
        if kind == "tensor":
            return Handle.of_tensor(given, type_.name)
        if depth == 0:
            return None
        self.parts_met += 1
        if self.parts_met <= UNREMEMBERED_PARTS:
            return self.take_new(given, kind, type_, depth)
        key = (<uintptr_t><void*>given, type_)
        handle = self.taken.get(key)
        if handle is None:
            handle = self.taken[key] = self.take_new(given, kind, type_, depth)
        return handle

    cdef Handle take_new(self, given, kind, type_, int depth):
        if kind == "tuple" and type(given) is tuple:
            return self.take_record(TUPLE, 0, given, type_.parts, depth)
        if kind == "data" and type(given) is list and type_.is_list:
            return self.take_list(given, type_.members, depth)
        if kind == "data" and type(given) is self.adt_class:
            member = type_.members.get(given.constructor)
            if member is not None and given.tag in (None, member.tag):
                return self.take_record(DATA, member.number, given.fields, member.fields, depth)
        return None

    cdef Handle take_record(self, Tag tag, int64_t label, fields, tuple types, int depth):
        cdef list handles = []
        if len(fields) != len(types):
            return None
        for index in range(len(types)):
            handle = self.take(fields[index], types[index], depth - 1)
            if handle is None:
                return None
            handles.append(handle)
        return record_handle(tag, label, tuple(handles))

    cdef Handle take_list(self, list items, dict members, int depth):
        cons = members["Cons"]
        cells = record_handle(DATA, members["Nil"].number, ())
        for item in reversed(items):
            head = self.take(item, cons.fields[0], depth - 1)
            if head is None:
                return None
            cells = record_handle(DATA, cons.number, (head, cells))
        return cells
