// Lets a C++ compiler build generated CUDA source for the stand-in driver.

#include <math.h>
#include <string.h>

#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static
#define __align__(n) __attribute__((aligned(n)))

struct Index { unsigned x; };
extern "C" {
extern Index threadIdx, blockIdx;
void stand_in_wait(int threads);  // For the whole block, or for this thread's warp.
bool stand_in_owns(const void *address);
}

inline void __syncthreads() { stand_in_wait(256); }

// Every lane puts in a value, and gets to see all 32.
template <class T> const T *across_warp(const T &value) {
    static T values[256];
    stand_in_wait(32);
    values[threadIdx.x] = value;
    stand_in_wait(32);
    return values + threadIdx.x / 32 * 32;
}
template <class T> T __shfl_sync(unsigned, T value, int lane) { return across_warp(value)[lane]; }

inline unsigned long long atomicCAS(unsigned long long *at, unsigned long long old, unsigned long long value) {
    return __sync_val_compare_and_swap(at, old, value);
}

template <class To, class From> To same_bits(From from) {
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}
inline float from_half(unsigned short bits) { return same_bits<_Float16>(bits); }
inline unsigned short to_half(float value) { return same_bits<unsigned short>((_Float16)value); }
inline float from_brain(unsigned short bits) { return same_bits<float>((unsigned)bits << 16); }
inline float as_is(float value) { return value; }

// Tensor cores, with a layout of our own: lane l holds 8 neighbours of row l / 2.
struct Fragment { float items[8]; };

template <int depth, class T>
void load_fragment(unsigned *fragment, const T *tile, int stride, float (*widen)(T)) {
    if ((size_t)tile % 32 || stride * sizeof(T) % 16) __builtin_trap();
    for (int lane = threadIdx.x % 32, n = 0; n < 8; n++) {
        int k = lane % 2 * 8 + n;
        fragment[n] = same_bits<unsigned>(k < depth ? widen(tile[lane / 2 * stride + k]) : 0.f);
    }
}
inline void multiply_fragments(float *sum, const unsigned *a, const unsigned *b) {
    struct Pair { Fragment a, b; };
    const Pair *all = across_warp(Pair{*(const Fragment *)a, *(const Fragment *)b});
    for (int lane = threadIdx.x % 32, n = 0; n < 8; n++)
        for (int k = 0; k < 16; k++)
            sum[n] += all[lane / 2 * 2 + k / 8].a.items[k % 8] *
                      all[(lane % 2 * 8 + n) * 2 + k / 8].b.items[k % 8];
}
inline void store_sums(float *tile, const float *sum) { memcpy(tile + threadIdx.x % 32 * 8, sum, 32); }
#define store_shallow_sums store_sums
#define FRAGMENTS(dtype, T, depth, widen)                                                           \
    inline void load_left_##dtype(unsigned *f, const T *t, int s) { load_fragment<depth>(f, t, s, widen); } \
    constexpr auto load_right_##dtype = load_left_##dtype;                                          \
    constexpr auto multiply_##dtype = multiply_fragments;
FRAGMENTS(float16, unsigned short, 16, from_half)
FRAGMENTS(bfloat16, unsigned short, 16, from_brain)
FRAGMENTS(float32, float, 8, as_is)

// The driver calls a kernel through `run_NAME`, once `check_NAME` has seen only its own memory.
template <class T> bool is_valid(T *pointer) { return stand_in_owns(pointer); }
inline bool is_valid(long long) { return true; }

template <class... Args> bool check_all(void (*)(Args...), void **parameters) {
    int n = 0;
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
