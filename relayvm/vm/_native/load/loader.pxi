# From a file or bytes to an Executable: copy or map it, check it, choose a variant, and verify.
#
# The checks look at the copy, so a source that changes meanwhile is refused as damaged.

cdef enum:
    NO_FILE = -1
    NO_VARIANT = -1
    PIECE_BYTES = 256 << 10  # Still in the cache when its checksum is taken.


cdef struct Origin:  # Where an image comes from.
    int file
    const char* data  # If there is no file.
    int64_t size
    bint is_mapped  # If so, the image is the file's pages, or takes over those of `data`.


cdef Executable* load_file(
    const char* path, bint verify, bint is_mapped, RelayvmError* error
) noexcept nogil:
    cdef stat.struct_stat status
    cdef Executable* exe = NULL
    file = fcntl.open(path, fcntl.O_RDONLY | fcntl.O_CLOEXEC | fcntl.O_NONBLOCK)
    if file < 0 or stat.fstat(file, &status) != 0:
        report_system(error, errno)
    elif stat.S_ISDIR(status.st_mode):
        report_system(error, EISDIR)
    else:
        exe = load_image(Origin(file, NULL, status.st_size, is_mapped), verify, False, error)
    if file >= 0:
        unistd.close(file)
    return exe


cdef Executable* load_bytes(
    const void* data, int64_t size, bint verify, bint allow_foreign, RelayvmError* error
) noexcept nogil:
    return load_image(Origin(NO_FILE, <const char*>data, size, False), verify, allow_foreign, error)


cdef Executable* load_image(
    Origin origin, bint verify, bint allow_foreign, RelayvmError* error
) noexcept nogil:
    watch_forks()
    exe = map_image(&origin, error)
    if (
        exe != NULL
        and read_head(exe, &origin, error)
        and read_pool(exe, &origin, verify, error)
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
        mman.mprotect(exe.image, exe.image_size, mman.PROT_READ)
        list_math_functions(exe.math)
        return exe
    free_executable(exe)
    return NULL


# The bytes


cdef char* map_pages(int file, int64_t size) noexcept nogil:
    """A file's pages to read, or else fresh ones to write, which the child of a fork shares."""
    protection = mman.PROT_READ | (mman.PROT_WRITE if file == NO_FILE else 0)
    flags = mman.MAP_PRIVATE | (mman.MAP_ANONYMOUS if file == NO_FILE else 0)
    pages = mman.mmap(NULL, size, protection, flags, file, 0)
    return NULL if pages == mman.MAP_FAILED else <char*>pages


cdef Executable* map_image(Origin* origin, RelayvmError* error) noexcept nogil:
    """The origin's own pages, or room for a copy."""
    if origin.size <= 0:
        report(error, RELAYVM_FORMAT_ERROR, "this is not a relayvm executable: it is empty")
        return NULL
    exe = <Executable*>allocate_zeros(1, sizeof(Executable))
    if exe != NULL:
        if origin.is_mapped and origin.file == NO_FILE:
            exe.image = <char*>origin.data
        else:
            exe.image = map_pages(origin.file if origin.is_mapped else NO_FILE, origin.size)
        exe.image_size = origin.size
        if exe.image != NULL:
            if not origin.is_mapped:  # Faults on small pages would cost more than the copy.
                advise_huge_pages(exe.image, origin.size)
            return exe
    report_system(error, errno)
    free(exe)
    return NULL


cdef bint read_origin(
    Origin* origin, char* place, int64_t start, int64_t end, RelayvmError* error
) noexcept nogil:
    cdef int64_t count
    if origin.file == NO_FILE:
        memcpy(place, origin.data + start, end - start)
        return True
    while start < end:
        count = unistd.pread(origin.file, place, end - start, start)
        if count > 0:
            place += count
            start += count
        elif count == 0:
            return report_truncation(error, start, origin.size)
        elif errno != EINTR:
            return report_system(error, errno)
    return True


cdef bint copy_unless_mapped(
    Executable* exe, Origin* origin, int64_t start, int64_t end, RelayvmError* error
) noexcept nogil:
    return origin.is_mapped or read_origin(origin, exe.image + start, start, end, error)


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


cdef bint read_head(Executable* exe, Origin* origin, RelayvmError* error) noexcept nogil:
    """Reads all before the pool. The header goes first, so that a wrong file is not read whole."""
    cdef int64_t magic = MAGIC
    header = header_of(exe)
    size = exe.image_size
    if not copy_unless_mapped(exe, origin, 0, min(size, <int64_t>sizeof(Header)), error):
        return False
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
    if header.version < 1:
        return report_damage(error, "its format version does not exist")
    if size < header.pool_offset <= header.file_size:
        return report_truncation(error, size, header.file_size)
    if not <int64_t>sizeof(Header) <= header.pool_offset <= size:
        return report_damage(error, "its header is inconsistent")
    if not copy_unless_mapped(exe, origin, sizeof(Header), header.pool_offset, error):
        return False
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


cdef bint read_pool(
    Executable* exe, Origin* origin, bint verify, RelayvmError* error
) noexcept nogil:
    """A mapped pool is checked through a buffer, so that only what runs use becomes resident."""
    cdef uint32_t checksum = 0
    cdef char* buffer = NULL
    cdef bint is_read = True
    start = header_of(exe).pool_offset
    if not verify:
        return copy_unless_mapped(exe, origin, start, exe.image_size, error)
    if origin.is_mapped:
        buffer = <char*>allocate_zeros(PIECE_BYTES, 1)
        if buffer == NULL:
            return report_system(error, ENOMEM)
    while is_read and start < exe.image_size:
        end = min(start + PIECE_BYTES, exe.image_size)
        piece = buffer if origin.is_mapped else exe.image + start
        is_read = read_origin(origin, piece, start, end, error)
        checksum = extend_checksum(checksum, piece, end - start)
        start = end
    free(buffer)
    if is_read and checksum != header_of(exe).pool_checksum:
        return report_damage(error, "the checksum of its constants is wrong")
    return is_read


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
    """The first variant that this processor runs. Without one, the error says what each lacks."""
    report(error, RELAYVM_FORMAT_ERROR, "the executable has no code for this processor: ")
    for index in range(exe.counts[SECTION_VARIANTS]):
        if runs_here(exe, &exe.tables.variants[index], error):
            begin_error(error, RELAYVM_OK)
            return index
    say(error, "compile the model again for this one")
    return NO_VARIANT


cdef bint runs_here(Executable* exe, VariantRow* variant, RelayvmError* error) noexcept nogil:
    """If the variant cannot run here, adds the reason to the message."""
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
    for index in range(exe.counts[SECTION_CONSTANTS]):
        row = &exe.tables.constants[index]
        value = borrow_data(NULL, row.dtype, items_at(exe, row.shape), pool_of(exe) + row.offset)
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
        report_system(error, errno)
        return say(
            error,
            "; this process may not make memory executable, as under systemd's "
            "MemoryDenyWriteExecute, and so cannot run the kernels",
        )
    flush_instructions(exe.machine_code, exe.machine_code + size)
    return True
