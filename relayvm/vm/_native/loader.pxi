# From a file or bytes to an Executable: check the container, choose a variant, verify, and map.

cdef enum:
    NO_FILE = -1
    NO_VARIANT = -1
    READ_BYTES = 256 << 10


cdef Executable* load_file(const char* path, bint verify, RelayvmError* error) noexcept nogil:
    cdef stat.struct_stat status
    cdef Executable* exe = NULL
    file = fcntl.open(path, fcntl.O_RDONLY | fcntl.O_CLOEXEC | fcntl.O_NONBLOCK)
    if file < 0 or stat.fstat(file, &status) != 0:
        report_system(error, errno)
    elif stat.S_ISDIR(status.st_mode):
        report_system(error, EISDIR)
    else:
        exe = map_image(file, status.st_size, error)
        exe = finish_loading(exe, file, verify, False, error)
    if file >= 0:
        unistd.close(file)
    return exe


cdef Executable* load_bytes(
    const void* data, int64_t size, bint verify, bint allow_foreign, RelayvmError* error
) noexcept nogil:
    """Copies the bytes, which gives the constants their alignment."""
    exe = map_image(NO_FILE, size, error)
    if exe != NULL:
        advise_huge_pages(exe.image, size)
        memcpy(exe.image, data, size)
        mman.mprotect(exe.image, size, mman.PROT_READ)
    return finish_loading(exe, NO_FILE, verify, allow_foreign, error)


cdef char* map_pages(int file, int64_t size) noexcept nogil:
    """A file's pages to read, or else fresh ones to write."""
    protection = mman.PROT_READ | (mman.PROT_WRITE if file == NO_FILE else 0)
    flags = mman.MAP_PRIVATE | (mman.MAP_ANONYMOUS if file == NO_FILE else 0)
    pages = mman.mmap(NULL, size, protection, flags, file, 0)
    return NULL if pages == mman.MAP_FAILED else <char*>pages


cdef Executable* map_image(int file, int64_t size, RelayvmError* error) noexcept nogil:
    if size <= 0:
        report(error, RELAYVM_FORMAT_ERROR, "this is not a relayvm executable: it is empty")
        return NULL
    exe = <Executable*>allocate_zeros(1, sizeof(Executable))
    if exe != NULL:
        exe.image = map_pages(file, size)
        exe.image_size = size
        if exe.image != NULL:
            return exe
    report_system(error, errno)
    free(exe)
    return NULL


cdef Executable* finish_loading(
    Executable* exe, int file, bint verify, bint allow_foreign, RelayvmError* error
) noexcept nogil:
    watch_forks()
    if (
        exe != NULL
        and check_header(exe, error)
        and (not verify or check_pool(exe, file, error))
        and find_sections(exe, SHARED, error)
        and verify_table(exe, SECTION_STRINGS, error)
        and verify_table(exe, SECTION_VARIANTS, error)
        and choose_variant(exe, allow_foreign, error)
        and find_sections(exe, exe.variant, error)
        and verify_tables(exe, error)
        and verify_code(exe, error)
        and wrap_constants(exe, error)
        and map_machine_code(exe, error)
    ):
        list_math_functions(exe.math)
        return exe
    free_executable(exe)
    return NULL


# The container


cdef bint report_damage(RelayvmError* error, const char* cause) noexcept nogil:
    begin_error(error, RELAYVM_FORMAT_ERROR)
    return say(error, "the executable is damaged: %s; copy or compile it again", cause)


cdef bint report_truncation(RelayvmError* error, int64_t size, int64_t needed) noexcept nogil:
    return report(
        error,
        RELAYVM_FORMAT_ERROR,
        "the executable is truncated: it has %ld bytes, but needs %ld; copy or compile it again",
        size,
        needed,
    )


cdef bint check_header(Executable* exe, RelayvmError* error) noexcept nogil:
    cdef int64_t magic = MAGIC
    header = header_of(exe)
    size = exe.image_size
    if memcmp(exe.image, &magic, min(size, <int64_t>sizeof(magic))) != 0:
        return report(
            error,
            RELAYVM_FORMAT_ERROR,
            "this is not a relayvm executable; a model must be compiled before it is loaded",
        )
    if size < <int64_t>sizeof(Header):
        return report_truncation(error, size, sizeof(Header))
    if header.version > VERSION:
        return report(
            error,
            RELAYVM_FORMAT_ERROR,
            "the executable has format version %ld, newer than this relayvm's %d; "
            "upgrade relayvm or compile the model again",
            header.version,
            <int>VERSION,
        )
    if header.version != VERSION:
        return report_damage(error, "its format version does not exist")
    if size < header.pool_offset <= header.file_size:
        return report_truncation(error, size, header.file_size)
    if not <int64_t>sizeof(Header) <= header.pool_offset <= size:
        return report_damage(error, "its header is inconsistent")
    checksum = extend_checksum(0, exe.image + CHECKED_FROM, header.pool_offset - CHECKED_FROM)
    if checksum != header.checksum:
        return report_damage(error, "the checksum of its code and tables is wrong")
    if size < header.file_size:
        return report_truncation(error, size, header.file_size)
    if size > header.file_size:
        return report_damage(error, "other bytes follow its end")
    room = (header.pool_offset - <int64_t>sizeof(Header)) // <int64_t>sizeof(SectionRow)
    if header.pool_offset % POOL_ALIGNMENT or not 0 <= header.sections <= room:
        return report_damage(error, "its header is inconsistent")
    return True


cdef bint check_pool(Executable* exe, int file, RelayvmError* error) noexcept nogil:
    cdef uint32_t checksum = 0
    start = header_of(exe).pool_offset
    if file == NO_FILE:
        checksum = extend_checksum(0, exe.image + start, exe.image_size - start)
    elif not checksum_file(file, start, exe.image_size, &checksum):
        return report_system(error, errno)
    if checksum != header_of(exe).pool_checksum:
        return report_damage(error, "the checksum of its constants is wrong")
    return True


cdef bint checksum_file(int file, int64_t start, int64_t end, uint32_t* checksum) noexcept nogil:
    """Reads through a buffer, so that constants that no run uses never become resident."""
    cdef int64_t count = 1
    buffer = allocate_zeros(READ_BYTES, 1)
    if buffer == NULL:
        return False
    while start < end and count > 0:
        count = unistd.pread(file, buffer, min(end - start, <int64_t>READ_BYTES), start)
        if count > 0:
            checksum[0] = extend_checksum(checksum[0], buffer, count)
            start += count
    free(buffer)
    return count >= 0


cdef bint find_sections(Executable* exe, int64_t variant, RelayvmError* error) noexcept nogil:
    cdef int64_t kind
    cdef int64_t first = 0 if variant == SHARED else SECTION_FUNCTIONS
    cdef int64_t end = SECTION_FUNCTIONS if variant == SHARED else SECTION_COUNT
    header = header_of(exe)
    for index in range(header.sections):
        row = <SectionRow*>(header + 1) + index
        if row.variant != variant:
            continue
        if first <= row.kind < end:
            if not place_section(exe, row):
                return report_damage(error, "a section is misplaced")
        elif row.required:
            return report(
                error,
                RELAYVM_FORMAT_ERROR,
                "the executable needs a section of kind %ld, which is unknown; upgrade relayvm",
                row.kind,
            )
    for kind in range(first, end):
        if kind < FIRST_OPTIONAL and section_start(exe, kind)[0] == NULL:
            return report_damage(error, "a section is missing")
    return True


cdef bint place_section(Executable* exe, SectionRow* row) noexcept nogil:
    end = header_of(exe).pool_offset
    if not (0 <= row.offset <= end and 0 <= row.size <= end - row.offset):
        return False
    if row.offset % 8 or row.size % item_bytes(row.kind) or section_start(exe, row.kind)[0] != NULL:
        return False
    section_start(exe, row.kind)[0] = exe.image + row.offset
    exe.counts[row.kind] = row.size // item_bytes(row.kind)
    return True


cdef bint verify_tables(Executable* exe, RelayvmError* error) noexcept nogil:
    cdef int64_t section
    for section in range(SECTION_COUNT):
        if not verify_table(exe, section, error):
            return False
    return True


# The processor


cdef bint choose_variant(Executable* exe, bint allow_foreign, RelayvmError* error) noexcept nogil:
    found = find_variant(exe, error)
    exe.is_foreign = found == NO_VARIANT
    exe.variant = 0 if exe.is_foreign else found
    return not exe.is_foreign or (allow_foreign and exe.counts[SECTION_VARIANTS] > 0)


cdef int64_t find_variant(Executable* exe, RelayvmError* error) noexcept nogil:
    """The first that this processor runs. If there is none, the error says what each lacks."""
    report(error, RELAYVM_FORMAT_ERROR, "the executable has no code for this processor: ")
    for index in range(exe.counts[SECTION_VARIANTS]):
        if runs_here(exe, &exe.tables.variants[index], error):
            begin_error(error, RELAYVM_OK)
            return index
    say(error, "compile the model again for this one")
    return NO_VARIANT


cdef bint runs_here(Executable* exe, VariantRow* variant, RelayvmError* error) noexcept nogil:
    """If it does not, adds the reason to the message."""
    cdef bint has_all = True
    target = string_at(exe, variant.target)
    architecture = string_at(exe, variant.architecture)
    if strcmp(architecture, HOST_ARCHITECTURE) != 0:
        return say(error, '"%s" is for %s, not %s; ', target, architecture, HOST_ARCHITECTURE)
    features = items_at(exe, variant.features)
    for index in range(features.count):
        feature = string_at(exe, features.items[index])
        if host_has_feature(feature):
            continue
        if has_all:
            say(error, '"%s" needs the missing features %s', target, feature)
        else:
            say(error, ", %s", feature)
        has_all = False
    return has_all or say(error, "; ")


cdef bint wrap_constants(Executable* exe, RelayvmError* error) noexcept nogil:
    exe.constants = <Value*>allocate_zeros(exe.counts[SECTION_CONSTANTS] + 1, sizeof(Value))
    if exe.constants == NULL:
        return report_system(error, ENOMEM)
    pool = exe.image + header_of(exe).pool_offset
    for index in range(exe.counts[SECTION_CONSTANTS]):
        row = &exe.tables.constants[index]
        value = borrow(NULL, row.dtype, items_at(exe, row.shape), pool + row.offset)
        if tag_of(value) == EMPTY:
            return report_system(error, ENOMEM)
        if tag_of(value) == TENSOR:  # Left uncounted, threads share it at no cost.
            value.tagged = <uintptr_t>object_of(value) | CONSTANT
        exe.constants[index] = value
    return True


cdef bint map_machine_code(Executable* exe, RelayvmError* error) noexcept nogil:
    size = exe.counts[SECTION_MACHINE_CODE]
    if size == 0 or exe.is_foreign:
        return True
    exe.machine_code = map_pages(NO_FILE, size)
    if exe.machine_code == NULL:
        return report_system(error, errno)
    memcpy(exe.machine_code, exe.tables.machine_code, size)
    if mman.mprotect(exe.machine_code, size, mman.PROT_READ | mman.PROT_EXEC) != 0:
        return report_system(error, errno)
    flush_instructions(exe.machine_code, exe.machine_code + size)
    return True
