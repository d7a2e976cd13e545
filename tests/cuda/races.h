// Finds races in any order of execution. With -fsanitize=thread the compiler reports each access
// to the functions below. Two accesses of one byte race if either writes, and if they come from
// different blocks of a launch, or from different threads with no barrier between them.

#define UNWATCHED __attribute__((no_sanitize_thread))

#ifndef __SANITIZE_THREAD__
namespace races {
inline void start_launch() {}
inline void pass_barrier() {}
inline void access(const void *, long, bool) {}
}
#else
#include <stdio.h>

extern "C" char shared_bytes[] __asm__("shared_memory");

namespace races {
enum { SEVERAL = -1, SLOTS = 1 << 22 };
struct Access { int launch, block, barriers, thread; };
static struct { const char *byte; Access write, read; } slots[SLOTS];
static int launch = 1, barriers[256];

UNWATCHED static void start_launch() { launch++; }
UNWATCHED static void pass_barrier() { barriers[threadIdx.x]++; }

UNWATCHED static bool are_unordered(const Access &old, const Access &now, bool is_shared) {
    if (old.launch != now.launch) return false;
    return old.block != now.block ? !is_shared : old.barriers == now.barriers && old.thread != now.thread;
}

UNWATCHED static void access(const void *address, long size, bool is_write) {
    const char *start = (const char *)address, *stack = (const char *)__builtin_frame_address(0);
    if (size_t(start - stack) < 1 << 18) return;
    const bool is_shared = size_t(start - shared_bytes) < 256 << 10;
    for (const char *byte = start; byte < start + size; byte++) {
        Access now = {launch, int(blockIdx.x), barriers[threadIdx.x], int(threadIdx.x)};
        auto &slot = slots[size_t(byte) % SLOTS];
        if (slot.byte != byte) slot = {byte};
        const bool meets_read = are_unordered(slot.read, now, is_shared);
        if (are_unordered(slot.write, now, is_shared) || (is_write && meets_read)) {
            fprintf(stderr, "a race in %s memory\n", is_shared ? "shared" : "global");
            stand_in_wait(1);  // No one else comes, so the launch fails.
        }
        if (meets_read) (slot.read.block == now.block ? now.thread : now.block) = SEVERAL;
        (is_write ? slot.write : slot.read) = now;
    }
}
}

#define HOOK extern "C" UNWATCHED __attribute__((visibility("hidden")))
#define HOOKS(n)                                                        \
    HOOK void __tsan_read##n(void *at) { races::access(at, n, false); } \
    HOOK void __tsan_write##n(void *at) { races::access(at, n, true); }
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)
HOOK void __tsan_read_range(void *at, long size) { races::access(at, size, false); }
HOOK void __tsan_write_range(void *at, long size) { races::access(at, size, true); }
HOOK void __tsan_init() {}
HOOK void __tsan_func_entry(void *) {}
HOOK void __tsan_func_exit(void *) {}
#endif
