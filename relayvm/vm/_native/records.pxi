# Tuples, data values, closures and references, which are all a label and some fields.


cdef inline Value* fields_of(Record* record) noexcept nogil:
    return <Value*>(record + 1)


cdef inline Value record_value(Record* record) noexcept nogil:
    return Value(0, <uintptr_t>record | record.header.tag)


cdef inline Record* new_record(Heap* heap, Tag tag, int64_t label, int64_t count) noexcept nogil:
    """The caller fills in the fields."""
    size = sizeof(Cell) if tag == REFERENCE else sizeof(Record) + count * sizeof(Value)
    record = <Record*>new_object(heap, tag, size)
    if record != NULL:
        record.label = label
        record.count = count
    return record


cdef void list_cell(Cell* cell, Cell** cells) noexcept nogil:
    cell.next = cells[0]
    cell.link = cells
    if cell.next != NULL:
        cell.next.link = &cell.next
    cells[0] = cell


cdef void unlist_cell(Cell* cell) noexcept nogil:
    if cell.link != NULL:
        cell.link[0] = cell.next
        if cell.next != NULL:
            cell.next.link = cell.link
        cell.link = NULL
