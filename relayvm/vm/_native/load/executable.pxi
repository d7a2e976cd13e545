# A loaded image. Nothing in it changes after loading, and its tables are read where they lie.

cdef struct Executable:
    char* image
    int64_t image_size
    int64_t variant  # The variant that this processor runs.
    bint is_foreign  # If it runs none, the first is described, but no machine may be made.
    Tables tables  # Where each section starts, by name.
    int64_t counts[SECTION_COUNT]  # How many rows, words or bytes each holds.
    Value* constants
    char* machine_code  # An executable copy.
    int64_t max_instruction_words
    void* math[MATH_COUNT]


cdef inline Header* header_of(Executable* exe) noexcept nogil:
    return <Header*>exe.image


cdef inline char* pool_of(Executable* exe) noexcept nogil:
    return exe.image + header_of(exe).pool_offset


cdef inline int64_t pool_bytes(Executable* exe) noexcept nogil:
    return exe.image_size - header_of(exe).pool_offset


cdef inline bint needs_gpu(Executable* exe) noexcept nogil:
    return exe.counts[SECTION_DEVICE_MODULES] > 0


cdef inline char** section_start(Executable* exe, int64_t kind) noexcept nogil:
    return <char**>&exe.tables + kind


cdef inline const char* string_at(Executable* exe, int64_t index) noexcept nogil:
    return exe.tables.text + exe.tables.strings[index].offset


cdef inline Words items_at(Executable* exe, int64_t position) noexcept nogil:
    return list_at(exe.tables.lists + position)


cdef inline const char* symbol_name(Executable* exe, int64_t size) noexcept nogil:
    return string_at(exe, exe.tables.symbols[FIRST_SYMBOL - size].name)


cdef const char* source_at(Executable* exe, int64_t position) noexcept nogil:
    """The user's name for what the code at `position` came from."""
    cdef const char* source = ""
    for index in range(exe.counts[SECTION_SOURCES]):
        if exe.tables.sources[index].start <= position:
            source = string_at(exe, exe.tables.sources[index].source)
    return source


cdef EntryRow* find_entry(Executable* exe, const char* name) noexcept nogil:
    for index in range(exe.counts[SECTION_ENTRIES]):
        if strcmp(string_at(exe, exe.tables.entries[index].name), name) == 0:
            return &exe.tables.entries[index]
    return NULL


cdef Words output_types(Executable* exe, EntryRow* entry) noexcept nogil:
    result = &exe.tables.types[entry.result]
    return items_at(exe, result.parts) if result.kind == TYPE_TUPLE else Words(1, &entry.result)


cdef void free_executable(Executable* exe) noexcept nogil:
    if exe == NULL:
        return
    if exe.constants != NULL:
        for index in range(exe.counts[SECTION_CONSTANTS]):
            if tag_of(exe.constants[index]) == CONSTANT:
                release_object(NULL, object_of(exe.constants[index]))
        free(exe.constants)
    if exe.machine_code != NULL:
        mman.munmap(exe.machine_code, exe.counts[SECTION_MACHINE_CODE])
    if exe.image != NULL:
        mman.munmap(exe.image, exe.image_size)
    free(exe)
