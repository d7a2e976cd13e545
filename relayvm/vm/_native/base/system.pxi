# What the core takes from C, and the few small tools that all of it uses.

from libc.errno cimport EINTR, EISDIR, ENOMEM, errno
from libc.stdint cimport (
    INT64_MAX, int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t, uintptr_t
)
from libc.stdio cimport FILE, fclose, fgets, fopen, fscanf, snprintf, sscanf
from libc.stdlib cimport calloc, free
from libc.string cimport memcmp, memcpy, memmove, memset
from libc.string cimport strcat, strcmp, strerror, strlen, strrchr, strstr
from posix cimport dlfcn, fcntl, mman, stat, unistd
from posix.signal cimport sigfillset, sigset_t
from posix.stdlib cimport posix_memalign
from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec

cdef extern from "platform.h" nogil:
    const char* HOST_ARCHITECTURE
    enum: WIDEST_LINE
    ctypedef struct LineBreak:
        pass
    int64_t load_atomic(int64_t* place)
    void store_atomic(int64_t* place, int64_t value)
    int64_t add_atomic(int64_t* place, int64_t amount)
    bint replace_atomic(int64_t* place, int64_t old, int64_t value)
    bint add_overflows(int64_t a, int64_t b, int64_t* result)
    bint subtract_overflows(int64_t a, int64_t b, int64_t* result)
    bint multiply_overflows(int64_t a, int64_t b, int64_t* result)
    int64_t highest_bit(uint64_t word)
    void flush_instructions(char* start, char* end)
    void relax_processor()
    int64_t allowed_processors()
    void advise_huge_pages(void* start, int64_t size)
    void return_free_pages()
    bint REUSES_BLOCKS
    uint64_t enter_default_floats()
    void leave_default_floats(uint64_t earlier)
    bint host_has_feature(const char* name)
    uint32_t extend_checksum(uint32_t checksum, const void* data, int64_t size)

cdef extern from "<stdarg.h>" nogil:
    ctypedef struct va_list:
        pass
    void va_start(va_list arguments, const char* last)
    void va_end(va_list arguments)
    int vsnprintf(char* text, size_t size, const char* template, va_list arguments)

cdef extern from "<sched.h>" nogil:
    int sched_yield()

cdef extern from "<sys/random.h>" nogil:
    int getentropy(void* buffer, size_t size)

cdef extern from "<signal.h>" nogil:
    enum: SIG_SETMASK
    int pthread_sigmask(int how, const sigset_t* mask, sigset_t* earlier)

cdef extern from "<pthread.h>" nogil:
    ctypedef struct pthread_t:
        pass
    ctypedef struct pthread_attr_t:
        pass
    ctypedef struct pthread_mutex_t:
        pass
    ctypedef struct pthread_cond_t:
        pass
    ctypedef void (*ForkHandler)() noexcept nogil
    int pthread_atfork(ForkHandler before, ForkHandler in_parent, ForkHandler in_child)
    int pthread_attr_init(pthread_attr_t*)
    int pthread_attr_setstacksize(pthread_attr_t*, size_t)
    int pthread_attr_destroy(pthread_attr_t*)
    int pthread_create(pthread_t*, pthread_attr_t*, void* (*)(void*) noexcept nogil, void*)
    pthread_t pthread_self()
    int pthread_equal(pthread_t, pthread_t)
    int pthread_join(pthread_t, void**)
    int pthread_mutex_init(pthread_mutex_t*, void*)
    int pthread_mutex_lock(pthread_mutex_t*)
    int pthread_mutex_unlock(pthread_mutex_t*)
    int pthread_mutex_destroy(pthread_mutex_t*)
    int pthread_cond_init(pthread_cond_t*, void*)
    int pthread_cond_wait(pthread_cond_t*, pthread_mutex_t*)
    int pthread_cond_broadcast(pthread_cond_t*)
    int pthread_cond_destroy(pthread_cond_t*)

cdef enum:
    CACHE_LINE = 64  # What buffers are aligned to. Threads keep WIDEST_LINE apart.
    HUGE_PAGE = 2 << 20
    SPINS_PER_YIELD = 64


cdef struct Words:
    int64_t count
    int64_t* items


cdef inline Words list_at(int64_t* words) noexcept nogil:
    return Words(words[0], words + 1)


cdef inline int64_t align_up(int64_t size) noexcept nogil:
    return (size + CACHE_LINE - 1) & -CACHE_LINE


cdef int64_t allocations_until_failure  # Set by tests, and read only on slow paths.


cdef inline bint is_planned_failure() noexcept nogil:
    return allocations_until_failure > 0 and add_atomic(&allocations_until_failure, -1) == 0


cdef void* allocate_zeros(int64_t count, int64_t size) noexcept nogil:
    global errno
    if is_planned_failure():
        errno = ENOMEM
        return NULL
    return calloc(count, size)


cdef void* allocate_aligned(int64_t size) noexcept nogil:
    cdef void* block
    if posix_memalign(&block, HUGE_PAGE if size >= HUGE_PAGE else WIDEST_LINE, size) != 0:
        return NULL
    if size >= HUGE_PAGE:  # Kernels stride through more small pages than the TLB holds.
        advise_huge_pages(block, size - size % HUGE_PAGE)
    return block


cdef double seconds_now() noexcept nogil:
    cdef timespec now
    clock_gettime(CLOCK_MONOTONIC, &now)
    return now.tv_sec + now.tv_nsec * 1e-9


cdef inline bint spin_wait(int64_t* spins) noexcept nogil:
    """Returns whether it yielded, as it sometimes must: the awaited thread may need this core."""
    spins[0] += 1
    if spins[0] % SPINS_PER_YIELD:
        relax_processor()
        return False
    sched_yield()
    return True


cdef inline void lock(int64_t* flag) noexcept nogil:
    """Taking the flag acquires all that the last holder released with it."""
    cdef int64_t spins = 0
    while not replace_atomic(flag, 0, 1):
        while load_atomic(flag):  # Even an update that fails takes the line from the holder.
            spin_wait(&spins)


cdef inline void unlock(int64_t* flag) noexcept nogil:
    store_atomic(flag, 0)
