// Lets a C++ compiler build generated CUDA source for the stand-in driver.

#include <math.h>
#include <string.h>

#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__
#define __align__(n) __attribute__((aligned(n)))

struct Index { unsigned x; };
extern "C" {
extern Index threadIdx, blockIdx;
void stand_in_wait(int threads);  // For the whole block, or for this thread's warp.
bool stand_in_owns(const void *address);
}

#include "races.h"

inline void __syncthreads() { races::pass_barrier(), stand_in_wait(256); }

// Every lane puts in a value, and gets to see all 32.
template <class T> UNWATCHED const T *across_warp(const T &value) {
    static T values[256];
    stand_in_wait(32);
    values[threadIdx.x] = value;
    stand_in_wait(32);
    return values + threadIdx.x / 32 * 32;
}
template <class T> UNWATCHED T __shfl_sync(unsigned, T value, int lane) { return across_warp(value)[lane]; }

UNWATCHED inline unsigned long long atomicCAS(unsigned long long *at, unsigned long long old, unsigned long long value) {
    return __sync_val_compare_and_swap(at, old, value);
}

template <class To, class From> To same_bits(From from) {
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}
inline float from_half(unsigned short bits) { return same_bits<_Float16>(bits); }
inline unsigned short to_half(float value) { return same_bits<unsigned short>((_Float16)value); }

// A fetch spoils its target at once, and arrives as late as it may.
struct Fetch { void *to; const void *from; int bytes, group; };
static struct { Fetch items[256]; int count, groups; } fetches[256];

template <int N, class T> UNWATCHED void fetch(T *to, const T *from, bool is_present) {
    const int bytes = N * sizeof(T);
    if ((bytes != 4 && bytes != 8 && bytes != 16) || (size_t)to % bytes) __builtin_trap();
    if (is_present && ((size_t)from % bytes || !stand_in_owns(from + N))) __builtin_trap();
    races::access(to, bytes, true);
    auto &own = fetches[threadIdx.x];
    own.items[own.count++] = {memset(to, -1, bytes), is_present ? from : nullptr, bytes, own.groups};
}
UNWATCHED inline void end_group() { fetches[threadIdx.x].groups++; }
template <int pending> UNWATCHED void await_groups() {
    auto &own = fetches[threadIdx.x];
    int kept = 0;
    for (int n = 0; n < own.count; n++) {
        Fetch each = own.items[n];
        if (each.group >= own.groups - pending) {
            own.items[kept++] = each;
            continue;
        }
        races::access(each.to, each.bytes, true);
        if (each.from) memcpy(each.to, each.from, each.bytes);
        else memset(each.to, 0, each.bytes);
    }
    own.count = kept;
}

// Tensor cores, with a layout of our own: thread t has half of row t / 2.
enum Format { float16, bfloat16, float32 };

inline float staged(const void *stage, Format format, bool is_depth_last, int position, int k) {
    int line = is_depth_last ? position : position / 64 * 64 + k;
    int byte = (is_depth_last ? k : position % 64) * (format == float32 ? 4 : 2);
    const char *at = (const char *)stage + line * 128 + (byte ^ line % 8 * 16);
    if (format == float32) return *(const float *)at;
    unsigned short bits = *(const unsigned short *)at;
    return format == float16 ? from_half(bits) : same_bits<float>((unsigned)bits << 16);
}
template <Format format, bool left_is_depth_last, bool right_is_depth_last>
void multiply_stages(float *sum, const void *left, const void *right) {
    if ((size_t)left % 1024 || (size_t)right % 1024) __builtin_trap();
    for (int k = 0; k < (format == float32 ? 32 : 64); k++) {
        float factor = staged(left, format, left_is_depth_last, threadIdx.x / 2, k);
        for (int n = 0; n < 64; n++)
            sum[n] += factor * staged(right, format, right_is_depth_last, threadIdx.x % 2 * 64 + n, k);
    }
}
inline void show_tensor_cores() {}
inline void await_sums(float *) {}
template <int pitch> void store_sums(float *tile, const float *sum) {
    for (int n = 0; n < 64; n++) tile[threadIdx.x / 2 * pitch + threadIdx.x % 2 * 64 + n] = sum[n];
}

// The driver calls a kernel through `run_NAME`, once `check_NAME` has seen only its own memory.
template <class T> bool is_valid(T *pointer) { return !pointer || stand_in_owns(pointer); }
inline bool is_valid(long long) { return true; }

template <class... Args> bool check_all(void (*)(Args...), void **parameters) {
    int n = 0;
    races::start_launch();
    return (is_valid(*(Args *)parameters[n++]) && ...);
}
struct Call { template <class F, class... Args> Call(F kernel, Args... args) { kernel(args...); } };
template <class... Args> void run_one(void (*kernel)(Args...), void **parameters) {
    int n = 0;
    Call{kernel, *(Args *)parameters[n++]...};  // Braces evaluate in order.
}
#define ENTRY(name)                                                          \
    extern "C" bool check_##name(void **p) { return check_all(name, p); }    \
    extern "C" void run_##name(void **p) { run_one(name, p); }
