# A mode for tests, in which a kernel that strays from a buffer crashes at once.
#
# Each tensor, arena slot and thread's scratch then lies between two pages that cannot be touched,
# flush with one of them. No address is used twice, so a stale pointer crashes too.

cdef enum:
    UNGUARDED = 0
    AT_START = 1
    AT_END = 2
    UNWRITTEN = 0xFF  # A NaN in every float, so that reading it shows.

cdef const int64_t GUARDED_SPACE = 0x4000000000


cdef struct Guards:
    int64_t side  # Which end of a buffer touches its guard.
    int64_t page
    char* space  # Addresses without memory, from which the blocks are cut.
    int64_t used


cdef Guards guards


cdef char* map_forbidden(void* start, int64_t size) noexcept nogil:
    flags = mman.MAP_PRIVATE | mman.MAP_ANONYMOUS | (mman.MAP_FIXED if start != NULL else 0)
    start = mman.mmap(start, size, mman.PROT_NONE, flags, -1, 0)
    return NULL if start == mman.MAP_FAILED else <char*>start


cdef bint set_guards(int64_t side) noexcept nogil:
    if guards.space == NULL:
        guards.page = unistd.sysconf(unistd._SC_PAGESIZE)
        guards.space = map_forbidden(NULL, GUARDED_SPACE)
    guards.side = side if guards.space != NULL else UNGUARDED
    return guards.side == side


cdef int64_t whole_pages(int64_t size) noexcept nogil:
    return (min(size, GUARDED_SPACE) + guards.page - 1) & -guards.page


cdef void* take_guarded(int64_t size) noexcept nogil:
    """A block on a page's boundary, with a guard after its last page."""
    size = whole_pages(size)
    if size > GUARDED_SPACE // 256:
        return NULL
    end = add_atomic(&guards.used, size + guards.page)
    block = guards.space + end - size - guards.page
    if end > GUARDED_SPACE or mman.mprotect(block, size, mman.PROT_READ | mman.PROT_WRITE):
        return NULL
    return block


cdef inline bint is_guarded(void* block) noexcept nogil:
    return guards.space != NULL and guards.space <= <char*>block < guards.space + GUARDED_SPACE


cdef void give_up_guarded(void* block, int64_t size) noexcept nogil:
    map_forbidden(block, whole_pages(size))


cdef int64_t guarded_room(int64_t size) noexcept nogil:
    """What a buffer takes of a block: a guard, and then whole pages."""
    return guards.page + whole_pages(size)


cdef int64_t guarded_offset(int64_t size) noexcept nogil:
    """Where a buffer starts in its room."""
    return guarded_room(size) - size if guards.side == AT_END else guards.page


cdef char* guard_buffer(char* room, int64_t size) noexcept nogil:
    mman.mprotect(room, guards.page, mman.PROT_NONE)
    memset(room + guards.page, UNWRITTEN, whole_pages(size))
    return room + guarded_offset(size)
