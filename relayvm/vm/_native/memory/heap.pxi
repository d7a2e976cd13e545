# Memory in size classes, so that a warm run calls no malloc.
#
# A run has a Heap to itself, which counts its bytes and caches small blocks without a lock. Behind
# all heaps stands the process's depot. Any block may go back to any heap, or with no heap straight
# to the depot, which is how a result outlives its machine. A block or a heap changes threads only
# through the depot, whose lock orders the old owner's writes before the new one's.

cdef enum:
    SIZE_CLASSES = 164  # Enough for MAX_BLOCK_BYTES.
    SMALL_CLASSES = 32  # Up to 32 KiB.
    HEAP_CACHE_BYTES = 1 << 20
    MIN_DEPOT_BYTES = 32 << 20
    MAX_DEPOT_BYTES = 1 << 30

cdef const int64_t MAX_BLOCK_BYTES = 0x800000000000


cdef struct Block:
    Block* next


cdef struct Heap:
    int64_t used
    int64_t limit
    int64_t refused  # The size of the last request that failed.
    int driver_status  # Why, if that was for a GPU's memory.
    Heap* next_idle
    int64_t cached
    int64_t max_cached
    Block* blocks[SMALL_CLASSES]


cdef struct Depot:
    int64_t lock
    Block* blocks[SIZE_CLASSES]
    int64_t last_use[SIZE_CLASSES]
    int64_t clock
    int64_t cached
    int64_t lent
    int64_t max_lent
    int64_t mallocs
    Heap* idle_heaps
    int64_t watches_forks
    int64_t forks  # How many lie between this process and the one that loaded the core.


cdef Depot depot


cdef inline uint64_t size_class(int64_t size) noexcept nogil:
    """Classes step by one cache line at first, and then by a quarter of a doubling."""
    cdef uint64_t lines = <uint64_t>(size - 1) // CACHE_LINE
    if lines < 8:
        return lines
    shift = highest_bit(lines) - 2
    return 4 * shift + (lines >> shift)


cdef inline int64_t class_bytes(int64_t index) noexcept nogil:
    if index < 8:
        return (index + 1) * CACHE_LINE
    return ((index % 4 + 5) << (index // 4 - 1)) * CACHE_LINE


cdef inline void push_block(Block** blocks, void* memory) noexcept nogil:
    (<Block*>memory).next = blocks[0]
    blocks[0] = <Block*>memory


cdef inline void* pop_block(Block** blocks) noexcept nogil:
    block = blocks[0]
    blocks[0] = block.next
    return block


# The depot


cdef void* take_from_depot(int64_t index) noexcept nogil:
    cdef void* block = NULL
    if is_planned_failure():
        return NULL
    size = class_bytes(index)
    lock(&depot.lock)
    if depot.blocks[index] == NULL:
        unlock(&depot.lock)
        block = allocate_aligned(size)
        if block == NULL:
            shrink_depot(0)
            block = allocate_aligned(size)
        if block == NULL:
            return NULL
        lock(&depot.lock)
        depot.mallocs += 1
    else:
        block = pop_block(&depot.blocks[index])
        depot.cached -= size
    depot.lent += size
    depot.max_lent = max(depot.max_lent, depot.lent)
    unlock(&depot.lock)
    return block


cdef void give_to_depot(void* block, int64_t index) noexcept nogil:
    size = class_bytes(index)
    lock(&depot.lock)
    # Twice the peak, because one run's blocks are not all alive at once.
    cap = min(max(2 * depot.max_lent, <int64_t>MIN_DEPOT_BYTES), <int64_t>MAX_DEPOT_BYTES)
    if not REUSES_BLOCKS:
        cap = 0
    depot.lent -= size
    if size <= cap:
        push_block(&depot.blocks[index], block)
        depot.cached += size
        depot.clock += 1
        depot.last_use[index] = depot.clock
    cdef bint is_overfull = depot.cached > cap
    unlock(&depot.lock)
    if size > cap:
        free(block)
    if is_overfull:
        shrink_depot(cap)


cdef void shrink_depot(int64_t cap) noexcept nogil:
    """Frees blocks, from the classes that have gone unused the longest."""
    cdef Block* surplus = NULL
    lock(&depot.lock)
    while depot.cached > cap:
        index = stalest_class()
        while depot.cached > cap and depot.blocks[index] != NULL:
            push_block(&surplus, pop_block(&depot.blocks[index]))
            depot.cached -= class_bytes(index)
    unlock(&depot.lock)
    while surplus != NULL:
        free(pop_block(&surplus))


cdef int64_t stalest_class() noexcept nogil:
    cdef int64_t index, stalest = -1
    for index in range(SIZE_CLASSES):
        if depot.blocks[index] != NULL:
            if stalest < 0 or depot.last_use[index] < depot.last_use[stalest]:
                stalest = index
    return stalest


cdef void trim_memory() noexcept nogil:
    cdef int64_t index
    lock(&depot.lock)
    heap = depot.idle_heaps
    depot.idle_heaps = NULL
    unlock(&depot.lock)
    while heap != NULL:
        for index in range(SMALL_CLASSES):
            while heap.blocks[index] != NULL:
                give_to_depot(pop_block(&heap.blocks[index]), index)
        following = heap.next_idle
        free(heap)
        heap = following
    shrink_depot(0)
    lock(&depot.lock)
    depot.max_lent = depot.lent
    unlock(&depot.lock)
    return_free_pages()


# A child of fork has one thread, so no other may hold the depot's lock at that moment.


cdef void watch_forks() noexcept nogil:
    if replace_atomic(&depot.watches_forks, False, True):
        pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child)


cdef void before_fork() noexcept nogil:
    lock(&depot.lock)


cdef void after_fork_in_parent() noexcept nogil:
    unlock(&depot.lock)


cdef void after_fork_in_child() noexcept nogil:
    depot.forks += 1
    unlock(&depot.lock)


# Heaps


cdef Heap* open_heap(int64_t limit) noexcept nogil:
    lock(&depot.lock)
    heap = depot.idle_heaps
    if heap != NULL:
        depot.idle_heaps = heap.next_idle
    unlock(&depot.lock)
    if heap == NULL:
        heap = <Heap*>allocate_zeros(1, sizeof(Heap))
    if heap != NULL:
        heap.used = heap.driver_status = 0
        heap.limit = limit
        # Without a cache, each allocation reaches the depot, where a planned failure counts it.
        caches = REUSES_BLOCKS and not allocations_until_failure and not guards.side
        heap.max_cached = HEAP_CACHE_BYTES if caches else 0
    return heap


cdef void close_heap(Heap* heap) noexcept nogil:
    lock(&depot.lock)
    heap.next_idle = depot.idle_heaps
    depot.idle_heaps = heap
    unlock(&depot.lock)


cdef void* take_uncached(int64_t size, int64_t index) noexcept nogil:
    return take_guarded(size) if guards.side and size > guards.page else take_from_depot(index)


cdef void give_uncached(void* block, int64_t size, int64_t index) noexcept nogil:
    if is_guarded(block):
        give_up_guarded(block, size)
    else:
        give_to_depot(block, index)


cdef inline void* allocate(Heap* heap, int64_t size) noexcept nogil:
    """A block of `size` > 0 bytes on a cache line's boundary, or NULL."""
    cdef void* block = NULL
    index = size_class(size)
    if heap == NULL:
        return take_uncached(size, index) if size <= MAX_BLOCK_BYTES else NULL
    if size <= MAX_BLOCK_BYTES and heap.used + size <= heap.limit:
        if index < SMALL_CLASSES and heap.blocks[index] != NULL:
            block = pop_block(&heap.blocks[index])
            heap.cached -= class_bytes(index)
        else:
            block = take_uncached(size, index)
    if block == NULL:
        heap.refused = size
    else:
        heap.used += size
    return block


cdef inline void deallocate(Heap* heap, void* block, int64_t size) noexcept nogil:
    index = size_class(size)
    if heap != NULL:
        heap.used -= size
        if index < SMALL_CLASSES and heap.cached < heap.max_cached:
            push_block(&heap.blocks[index], block)
            heap.cached += class_bytes(index)
            return
    give_uncached(block, size, index)


cdef inline int64_t saturating_add(int64_t a, int64_t b) noexcept nogil:
    """For byte counts: one that overflows stays too large to allocate."""
    cdef int64_t total
    return INT64_MAX if add_overflows(a, b, &total) else total


cdef inline int64_t saturating_multiply(int64_t a, int64_t b) noexcept nogil:
    cdef int64_t product
    return INT64_MAX if multiply_overflows(a, b, &product) else product


cdef inline int64_t padded(int64_t size) noexcept nogil:
    return align_up(size) if size <= MAX_BLOCK_BYTES else size


# Buffers that grow


cdef struct Buffer:
    char* data
    int64_t size


cdef inline bint reserve(Heap* heap, Buffer* buffer, int64_t size) noexcept nogil:
    """Makes room for `size` bytes. The contents stay, but may move."""
    return size <= buffer.size or grow_buffer(heap, buffer, max(size, 2 * buffer.size))


cdef bint grow_buffer(Heap* heap, Buffer* buffer, int64_t size) noexcept nogil:
    data = <char*>allocate(heap, size)
    if data == NULL:
        return False
    if buffer.size:
        memcpy(data, buffer.data, buffer.size)
    free_buffer(heap, buffer)
    buffer[0] = Buffer(data, size)
    return True


cdef inline void free_buffer(Heap* heap, Buffer* buffer) noexcept nogil:
    if buffer.size:
        deallocate(heap, buffer.data, buffer.size)
        buffer[0] = Buffer(NULL, 0)
