# Checks tables and bytecode once, so that the interpreter can trust them.
#
# A letter says what a column or an operand refers to: see serialize/layout.py and opcodes.py.

cdef enum:
    MAX_REGISTERS = 1 << 24


cdef struct Verifier:
    Executable* exe
    RelayvmError* error
    # What is being checked: a row of a table, or an instruction of a function.
    int64_t section
    FunctionRow* function
    int64_t index
    uint8_t* starts  # For each word of code, whether an instruction starts there.


cdef struct Range:
    const char* noun
    int64_t start
    int64_t end


cdef bint refuse(Verifier* self, const char* template, ...) noexcept nogil:
    cdef va_list arguments
    report(self.error, RELAYVM_FORMAT_ERROR, "the executable is malformed: ")
    if self.function == NULL:
        say(self.error, "row %ld of its %s ", self.index, section_name(self.section))
    else:
        name = string_at(self.exe, self.function.name)
        say(self.error, "@%s, instruction %ld ", name, self.index)
    va_start(arguments, template)
    say_list(self.error, template, arguments)
    va_end(arguments)
    return False


cdef Range range_of(Verifier* self, char letter) noexcept nogil:
    cdef int64_t* counts = self.exe.counts
    if letter == b"r" or letter == b"w":
        return Range("register", 0, self.function.registers)
    if letter == b"l":
        return Range("code position", self.function.start, self.function.end)
    if letter == b"t":
        return Range("dtype", 0, DTYPE_COUNT)
    if letter == b"d":
        return Range("device", 0, 1 + needs_gpu(self.exe))
    if letter == b"f":
        return Range("function", 0, counts[SECTION_FUNCTIONS])
    if letter == b"k":
        return Range("kernel", 0, counts[SECTION_KERNELS])
    if letter == b"c":
        return Range("constant", 0, counts[SECTION_CONSTANTS])
    if letter == b"a":
        return Range("constructor", 0, counts[SECTION_CONSTRUCTORS])
    if letter == b"e":
        return Range("fault", 0, counts[SECTION_FAULTS])
    if letter == b"s":
        return Range("string", 0, counts[SECTION_STRINGS])
    if letter == b"y":  # A type's parts come before it, so none contains itself.
        known = self.index if self.section == SECTION_TYPES else counts[SECTION_TYPES]
        return Range("type", 0, known)
    if letter == b"q":
        return Range("kind", 0, TYPE_COUNT)
    if letter == b"z":
        return Range("size", ANY_SIZE - counts[SECTION_SYMBOLS], INT64_MAX)
    return Range("index", 0, INT64_MAX)


cdef bint verify_word(Verifier* self, char letter, int64_t word) noexcept nogil:
    if letter == b"i":
        return True
    allowed = range_of(self, letter)
    if not allowed.start <= word < allowed.end:
        return refuse(
            self, "names %s %ld, outside [%ld, %ld)", allowed.noun, word, allowed.start, allowed.end
        )
    if letter == b"l" and not self.starts[word]:
        return refuse(self, "jumps into the middle of an instruction")
    return True


cdef inline bint is_list(char letter) noexcept nogil:
    return letter < c"a"


cdef bint verify_items(Verifier* self, char letter, Words items) noexcept nogil:
    for index in range(items.count):
        if not verify_word(self, letter - c"A" + c"a", items.items[index]):
            return False
    return True


# Tables


cdef bint verify_table(Executable* exe, int64_t section, RelayvmError* error) noexcept nogil:
    cdef Verifier self = Verifier(exe, error, section, NULL, 0, NULL)
    letters = column_letters(section)
    if letters == NULL:
        return True
    width = <int64_t>strlen(letters)
    for index in range(exe.counts[section]):
        self.index = index
        row = <int64_t*>section_start(exe, section)[0] + index * width
        for column in range(width):
            if not verify_column(&self, letters[column], row[column]):
                return False
        if not verify_row(&self):
            return False
    return True


cdef bint verify_column(Verifier* self, char letter, int64_t word) noexcept nogil:
    if not is_list(letter):
        return verify_word(self, letter, word)
    available = self.exe.counts[SECTION_LISTS]
    if not (0 <= word < available and 0 <= self.exe.tables.lists[word] < available - word):
        return refuse(self, "names a list that is not there")
    return verify_items(self, letter, items_at(self.exe, word))


cdef bint verify_row(Verifier* self) noexcept nogil:
    """Checks what a row's columns must satisfy together."""
    tables = &self.exe.tables
    if self.section == SECTION_STRINGS:
        return verify_string(self, &tables.strings[self.index])
    if self.section == SECTION_TYPES:
        return verify_type(self, &tables.types[self.index])
    if self.section == SECTION_ENTRIES:
        return verify_entry(self, &tables.entries[self.index])
    if self.section == SECTION_CONSTANTS:
        return verify_constant(self, &tables.constants[self.index])
    if self.section == SECTION_FUNCTIONS:
        return verify_function(self, &tables.functions[self.index])
    if self.section == SECTION_KERNELS:
        kernel = &tables.kernels[self.index]
        if kernel.device == HOST and kernel.offset >= self.exe.counts[SECTION_MACHINE_CODE]:
            return refuse(self, "lies outside the machine code")
    if self.section == SECTION_DEVICE_MODULES:
        return verify_module(self, &tables.device_modules[self.index])
    if self.section == SECTION_ACCURACY:
        whole = &tables.accuracy[self.index]
        return verify_bits(self, whole.precision, whole.weight_bits)
    if self.section == SECTION_LAYERS:
        layer = &tables.layers[self.index]
        return verify_bits(self, layer.precision, layer.weight_bits)
    return True


cdef bint verify_bits(Verifier* self, int64_t precision, int64_t weight_bits) noexcept nogil:
    if precision in (8, 16, 32) and weight_bits in (0, 4, 8):
        return True
    return refuse(self, "has a precision of %ld with %ld-bit weights", precision, weight_bits)


cdef bint verify_module(Verifier* self, DeviceModuleRow* row) noexcept nogil:
    end = saturating_add(row.offset, row.size)
    if row.size == 0 or end > self.exe.counts[SECTION_DEVICE_CODE]:
        return refuse(self, "lies outside the device code")
    if row.is_ptx and self.exe.tables.device_code[end - 1] != 0:
        return refuse(self, "is text that does not end")
    return True


cdef bint verify_string(Verifier* self, StringRow* row) noexcept nogil:
    end = saturating_add(row.offset, row.length)
    if end >= self.exe.counts[SECTION_TEXT] or self.exe.tables.text[end] != 0:
        return refuse(self, "does not end within the text")
    return True


cdef bint verify_type(Verifier* self, TypeRow* row) noexcept nogil:
    parts = items_at(self.exe, row.parts).count
    if row.kind == TYPE_FUNCTION and parts == 0 or row.kind == TYPE_REFERENCE and parts != 1:
        return refuse(self, "has the wrong number of parts")
    return True


cdef bint verify_entry(Verifier* self, EntryRow* row) noexcept nogil:
    inputs = items_at(self.exe, row.input_types).count
    parameters = self.exe.tables.functions[row.function].parameters
    if inputs != parameters or inputs != items_at(self.exe, row.input_names).count:
        return refuse(self, "has %ld inputs for %ld parameters", inputs, parameters)
    result = &self.exe.tables.types[row.result]
    outputs = items_at(self.exe, result.parts).count if result.kind == TYPE_TUPLE else 1
    names = items_at(self.exe, row.output_names).count
    if names != outputs:
        return refuse(self, "has %ld names for %ld outputs", names, outputs)
    return True


cdef bint verify_constant(Verifier* self, ConstantRow* row) noexcept nogil:
    count = count_elements(row.dtype, items_at(self.exe, row.shape))
    if count < 0 or count * dtype_bytes(row.dtype) > pool_bytes(self.exe) - row.offset:
        return refuse(self, "lies outside the pool")
    if row.offset % CONSTANT_ALIGNMENT:
        return refuse(self, "is not aligned")
    return True


cdef bint verify_function(Verifier* self, FunctionRow* row) noexcept nogil:
    if not row.parameters <= row.registers <= MAX_REGISTERS:
        return refuse(self, "has %ld registers for %ld parameters", row.registers, row.parameters)
    follows = self.exe.tables.functions[self.index - 1].end if self.index else 0
    if not follows == row.start < row.end <= self.exe.counts[SECTION_CODE]:
        return refuse(self, "has no code of its own")
    return True


# Bytecode


cdef bint verify_code(Executable* exe, RelayvmError* error) noexcept nogil:
    cdef Verifier self = Verifier(exe, error, SECTION_CODE, NULL, 0, NULL)
    cdef bint is_sound = True
    self.starts = <uint8_t*>allocate_zeros(exe.counts[SECTION_CODE] + 1, 1)
    if self.starts == NULL:
        return report_system(error, ENOMEM)
    for index in range(exe.counts[SECTION_FUNCTIONS]):
        self.function = &exe.tables.functions[index]
        is_sound = is_sound and find_instructions(&self) and verify_instructions(&self)
    free(self.starts)
    return is_sound


cdef bint find_instructions(Verifier* self) noexcept nogil:
    code = self.exe.tables.code
    position = self.function.start
    self.index = 0
    while True:
        letters = operand_letters(code[position])
        if letters == NULL:
            return refuse(self, "has the unknown opcode %ld", code[position])
        length = instruction_length(letters, code + position, self.function.end - position)
        if length < 0:
            return refuse(self, "does not fit in its function")
        self.starts[position] = True
        self.exe.max_instruction_words = max(self.exe.max_instruction_words, length)
        if position + length == self.function.end:
            return not falls_through(code[position]) or refuse(self, "falls off the end")
        position += length
        self.index += 1


cdef int64_t instruction_length(const char* letters, int64_t* words, int64_t room) noexcept nogil:
    """An instruction's number of words, or -1 if that is more than `room`."""
    cdef int64_t length = 1
    for operand in range(strlen(letters)):
        if length >= room:
            return -1
        if is_list(letters[operand]):
            if not 0 <= words[length] < room - length:
                return -1
            length += words[length]
        length += 1
    return length


cdef bint verify_instructions(Verifier* self) noexcept nogil:
    self.index = 0
    for position in range(self.function.start, self.function.end):
        if self.starts[position]:
            words = self.exe.tables.code + position
            if not (verify_operands(self, words) and verify_arity(self, words)):
                return False
            self.index += 1
    return True


cdef bint verify_operands(Verifier* self, int64_t* words) noexcept nogil:
    letters = operand_letters(words[0])
    for operand in range(strlen(letters)):
        words += 1
        if is_list(letters[operand]):
            if not verify_items(self, letters[operand], list_at(words)):
                return False
            words += words[0]
        elif not verify_word(self, letters[operand], words[0]):
            return False
    return True


cdef int64_t operand_at(int64_t* words, int64_t index) noexcept nogil:
    """An instruction's operand, or for a list its length."""
    letters = operand_letters(words[0])
    for operand in range(index):
        words += 1 + (words[1] if is_list(letters[operand]) else 0)
    return words[1]


cdef bint verify_arity(Verifier* self, int64_t* words) noexcept nogil:
    tables = &self.exe.tables
    opcode = words[0]
    if opcode == OP_INVOKE or opcode == OP_INVOKE_MOVING:
        return verify_count(self, words, 2, "arguments", tables.functions[words[2]].parameters)
    if opcode == OP_TAIL_INVOKE:
        return verify_count(self, words, 1, "arguments", tables.functions[words[1]].parameters)
    if opcode == OP_ALLOC_ADT:
        fields = items_at(self.exe, tables.constructors[words[2]].fields)
        return verify_count(self, words, 2, "fields", fields.count)
    if opcode == OP_ALLOC_STORAGE:
        return verify_count(self, words, 3, "slots", operand_at(words, 2))
    if opcode == OP_INVOKE_KERNEL:
        kernel = &tables.kernels[words[1]]
        if not verify_count(self, words, 4, "arguments", kernel.arguments):
            return False
        return verify_count(self, words, 5, "results", items_at(self.exe, kernel.results).count)
    if opcode == OP_ALLOC_CLOSURE and operand_at(words, 2) > tables.functions[words[2]].parameters:
        return refuse(self, "captures more values than its function takes")
    if opcode in (OP_ALLOC_TENSOR, OP_RESHAPE_TENSOR, OP_EXTEND, OP_OWN):  # Each ends with a shape.
        rank = operand_at(words, strlen(operand_letters(opcode)) - 1)
        return rank > 0 or refuse(self, "makes a tensor of rank 0")
    return True


cdef bint verify_count(
    Verifier* self, int64_t* words, int64_t operand, const char* noun, int64_t needed
) noexcept nogil:
    given = operand_at(words, operand)
    return given == needed or refuse(
        self, "gives %s %ld %s, but it needs %ld", opcode_name(words[0]), given, noun, needed
    )
