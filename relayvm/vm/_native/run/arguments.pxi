# Checks arguments against their declared types. Compiled code assumes all that is checked here.

cdef enum:
    ANY_TYPE = -1


cdef struct Scope:  # The arguments of the data type whose fields are being checked.
    int64_t start  # In the checker's `arguments`.
    int64_t count


cdef struct BoundType:
    int64_t index  # In the table of types, or ANY_TYPE.
    Scope scope


cdef struct Obligation:
    Value value
    BoundType type


cdef struct Checker:
    Run* run
    const char* input
    bint is_inside  # Past the input itself, among its fields.
    Buffer pending  # Of Obligation. Data can be deeper than the C stack.
    int64_t pending_count
    Buffer arguments  # Of BoundType.
    int64_t argument_count


cdef bint check_entry(Run* run, EntryRow* entry) noexcept nogil:
    """Checks the first frame's arguments."""
    cdef Checker checker
    types = items_at(run.exe, entry.input_types)
    names = items_at(run.exe, entry.input_names)
    fits = open_checker(&checker, run)
    for index in range(types.count):
        fits = fits and check_input(
            &checker,
            string_at(run.exe, names.items[index]),
            run.registers[index],
            BoundType(types.items[index], Scope(0, 0)),
        )
    close_checker(&checker)
    return fits


cdef inline bint open_checker(Checker* self, Run* run) noexcept nogil:
    self[0] = Checker(run, NULL, False, Buffer(NULL, 0), 0, Buffer(NULL, 0), 0)
    size = run.exe.counts[SECTION_SYMBOLS] * sizeof(Sighting)
    if not reserve_for(self, &run.sightings, size):
        return False
    if size:
        memset(run.sightings.data, 0, size)
    return True


cdef inline void close_checker(Checker* self) noexcept nogil:
    free_buffer(self.run.heap, &self.pending)
    free_buffer(self.run.heap, &self.arguments)


cdef inline bint reserve_for(Checker* self, Buffer* buffer, int64_t size) noexcept nogil:
    if reserve(self.run.heap, buffer, size):
        return True
    fail_allocation(self.run)
    return False


cdef bint check_input(Checker* self, const char* name, Value value, BoundType type) noexcept nogil:
    self.input = name
    self.is_inside = False
    if not check_value(self, value, type):
        return False
    self.is_inside = True
    while self.pending_count:
        self.pending_count -= 1
        obligation = (<Obligation*>self.pending.data)[self.pending_count]
        if not check_value(self, obligation.value, obligation.type):
            return False
    return True


cdef bint reject(Checker* self, const char* template, ...) noexcept nogil:
    cdef va_list arguments
    error = self.run.error
    begin_error(error, RELAYVM_INPUT_ERROR)
    if self.is_inside:
        say(error, "a value inside ")
    say(error, 'input "%s" ', self.input)
    va_start(arguments, template)
    say_list(error, template, arguments)
    va_end(arguments)
    return False


cdef inline BoundType resolve_type(Checker* self, BoundType type) noexcept nogil:
    """Replaces a type parameter by its argument."""
    if type.index == ANY_TYPE or self.run.exe.tables.types[type.index].kind != TYPE_PARAMETER:
        return type
    position = self.run.exe.tables.types[type.index].position
    if 0 <= position < type.scope.count:
        return (<BoundType*>self.arguments.data)[type.scope.start + position]
    return BoundType(ANY_TYPE, type.scope)


cdef bint add_type_argument(Checker* self, BoundType type) noexcept nogil:
    if not reserve_for(self, &self.arguments, (self.argument_count + 1) * sizeof(BoundType)):
        return False
    (<BoundType*>self.arguments.data)[self.argument_count] = resolve_type(self, type)
    self.argument_count += 1
    return True


cdef bint check_value(Checker* self, Value value, BoundType type) noexcept nogil:
    type = resolve_type(self, type)
    if type.index == ANY_TYPE:
        return True
    row = &self.run.exe.tables.types[type.index]
    if row.kind == TYPE_TENSOR:
        return check_tensor(self, value, row)
    parts = items_at(self.run.exe, row.parts)
    if row.kind == TYPE_TUPLE:
        if tag_of(value) != TUPLE or record_of(value).count != parts.count:
            return reject(self, "must be a tuple of %ld values", parts.count)
        return check_fields(self, record_of(value), parts, type.scope)
    if row.kind == TYPE_DATA:
        return check_data(self, value, row, type.scope)
    if row.kind == TYPE_FUNCTION:
        return tag_of(value) == CLOSURE or reject(self, "must be a closure")
    return tag_of(value) == REFERENCE or reject(self, "must be a reference")


cdef bint check_data(Checker* self, Value value, TypeRow* row, Scope outer) noexcept nogil:
    exe = self.run.exe
    record = record_of(value)
    if tag_of(value) != DATA or exe.tables.constructors[record.label].data_type != row.name:
        return reject(self, "must be a value of the data type %s", string_at(exe, row.name))
    constructor = &exe.tables.constructors[record.label]
    fields = items_at(exe, constructor.fields)
    if record.count != fields.count:
        name = string_at(exe, constructor.name)
        return reject(self, "gives %s %ld fields, not %ld", name, record.count, fields.count)
    parts = items_at(exe, row.parts)
    scope = Scope(self.argument_count, parts.count)
    for index in range(parts.count):
        if not add_type_argument(self, BoundType(parts.items[index], outer)):
            return False
    return check_fields(self, record, fields, scope)


cdef bint check_fields(Checker* self, Record* record, Words types, Scope scope) noexcept nogil:
    # An input's record is made for one call and one type, so once is enough for a shared one.
    if record.header.is_checked:
        return True
    record.header.is_checked = True
    self.pending_count += types.count
    if not reserve_for(self, &self.pending, self.pending_count * sizeof(Obligation)):
        return False
    top = <Obligation*>self.pending.data + self.pending_count - 1
    for index in range(types.count):  # The first field goes on top, to be checked first.
        type = BoundType(types.items[index], scope)
        (top - index)[0] = Obligation(fields_of(record)[index], type)
    return True


cdef bint check_tensor(Checker* self, Value value, TypeRow* row) noexcept nogil:
    cdef Words shape = Words(0, NULL)
    cdef int64_t dtype
    if is_tensor(value):
        dtype = tensor_of(value).dtype
        shape = shape_of(tensor_of(value))
        device = tensor_of(value).header.device
        if device != HOST and device != self.run.machine.gpu.device:
            return reject(self, "is on cuda(%d), where this machine does not run", device - 1)
    elif tag_of(value) == SCALAR:
        dtype = scalar_dtype(value)
    else:
        return reject(self, "must be a tensor")
    if dtype != row.dtype:
        needed = dtype_name(row.dtype)
        return reject(self, "must have dtype %s, but has %s; convert it", needed, dtype_name(dtype))
    declared = items_at(self.run.exe, row.shape)
    if shape.count != declared.count:
        reject(self, "must have rank %ld, but has rank %ld", declared.count, shape.count)
        return say_shapes(self, declared, shape)
    for axis in range(shape.count):
        size = declared.items[axis]
        given = shape.items[axis]
        if size >= 0 and size != given:
            reject(self, "must have size %ld on axis %ld, but has %ld", size, axis, given)
            return say_shapes(self, declared, shape)
        if size <= FIRST_SYMBOL and not check_named_size(self, size, axis, given):
            return False
    return True


cdef inline bint check_named_size(
    Checker* self, int64_t symbol, int64_t axis, int64_t size
) noexcept nogil:
    first = <Sighting*>self.run.sightings.data + (FIRST_SYMBOL - symbol)
    if first.input == NULL:
        first[0] = Sighting(self.input, axis, size)
    return first.size == size or reject(
        self,
        'has %ld on axis %ld and input "%s" has %ld on axis %ld, but both are the size "%s"; '
        "if they may differ, give them different names with shape= of import_model",
        size,
        axis,
        first.input,
        first.size,
        first.axis,
        symbol_name(self.run.exe, symbol),
    )


cdef bint say_shapes(Checker* self, Words declared, Words shape) noexcept nogil:
    error = self.run.error
    say(error, ": expected shape (")
    for axis in range(declared.count):
        size = declared.items[axis]
        if axis:
            say(error, ", ")
        if size >= 0:
            say(error, "%ld", size)
        elif size == ANY_SIZE:
            say(error, "?")
        else:
            say(error, "%s", symbol_name(self.run.exe, size))
    say(error, "), got ")
    return say_shape(error, shape)
