# The quick way in for a nested value that needs no conversion, such as a parse tree.
#
# At anything else this gives None, and vm/convert.py converts the value or says what is wrong.

cdef enum:
    MOST_NESTING = 256  # These functions recurse on the C stack.


def plain_handle(given, type_, adt_class):
    """`type_` is a BoundType of vm/types.py."""
    return take_nested(given, type_, adt_class, MOST_NESTING)


cdef Handle take_nested(given, type_, adt_class, int depth):
    kind = type_.kind
    if kind == "tensor":
        return Handle.of_tensor(given, type_.name)
    if depth == 0:
        return None
    if kind == "tuple" and type(given) is tuple:
        return take_record(TUPLE, 0, given, type_.parts, adt_class, depth)
    if kind == "data" and type(given) is list and type_.is_list:
        return take_list(given, type_.members, adt_class, depth)
    if kind == "data" and type(given) is adt_class:
        member = type_.members.get(given.constructor)
        if member is not None and given.tag in (None, member.tag):
            return take_record(DATA, member.number, given.fields, member.fields, adt_class, depth)
    return None


cdef Handle take_record(Tag tag, int64_t label, fields, tuple types, adt_class, int depth):
    cdef list handles = []
    if len(fields) != len(types):
        return None
    for index in range(len(types)):
        handle = take_nested(fields[index], types[index], adt_class, depth - 1)
        if handle is None:
            return None
        handles.append(handle)
    return record_handle(tag, label, tuple(handles))


cdef Handle take_list(list items, dict members, adt_class, int depth):
    cons = members["Cons"]
    cells = record_handle(DATA, members["Nil"].number, ())
    for item in reversed(items):
        head = take_nested(item, cons.fields[0], adt_class, depth - 1)
        if head is None:
            return None
        cells = record_handle(DATA, cons.number, (head, cells))
    return cells
