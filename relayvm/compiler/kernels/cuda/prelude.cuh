// What generated kernels are written with. NVRTC has no headers, so this needs none.

typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long long u64;

#define INLINE __device__ __forceinline__

// A run's report: the first fault's status, its launch and its four details; then scalar results.
INLINE void fail(i64 *report, i64 launch, i64 status, i64 a = 0, i64 b = 0, i64 c = 0, i64 d = 0) {
    if (atomicCAS((u64 *)report, 0ULL, (u64)status) == 0) {
        report[1] = launch, report[2] = a, report[3] = b, report[4] = c, report[5] = d;
    }
}
INLINE i64 *results(i64 *report) { return report + 6; }

template <class To, class From> INLINE To reinterpret(From value) {
    union { From from; To to; } both = {value};
    return both.to;
}

// Integers wrap, and nothing traps: a check elsewhere reports a division by 0.
template <class T> INLINE T divide(T a, T b) {
    return b == 0 ? a : (T)-1 < 0 && b == (T)-1 ? (T)(0 - (u64)a) : (T)(a / b);
}
template <class T> INLINE T remainder_of(T a, T b) { return (T)((u64)a - (u64)divide(a, b) * b); }
template <class T> INLINE T shift_left(T a, T b) {
    return (u64)b < 8 * sizeof(T) ? (T)((u64)a << b) : (T)0;
}
template <class T> INLINE T shift_right(T a, T b) {
    return (u64)b < 8 * sizeof(T) ? (T)(a >> b) : (T)-1 < 0 ? (T)(a >> (8 * sizeof(T) - 1)) : (T)0;
}
INLINE i64 floor_divide(i64 a, i64 b) {
    i64 quotient = divide(a, b), rest = a - quotient * b;
    return quotient - (rest != 0 && (rest < 0) != (b < 0));
}

// These pass a NaN on.
template <class T> INLINE T minimum(T a, T b) { return a != a || a < b ? a : b; }
template <class T> INLINE T maximum(T a, T b) { return a != a || a > b ? a : b; }

template <class T, class F> INLINE T saturate(F x, T low, T high) {
    return x != x ? (T)0 : x <= (F)low ? low : x >= (F)high ? high : (T)x;
}

// Several neighbours in one access. Both addresses are aligned to their size, up to 16 bytes.
template <class T, int N> struct alignas(N * sizeof(T) < 16 ? N * sizeof(T) : 16) Run { T items[N]; };
template <int N, class T> INLINE void copy_run(T *to, const T *from) {
    *(Run<T, N> *)to = *(const Run<T, N> *)from;
}
// The same, to a result. Left to itself, the compiler often splits such a store.
template <int N, class T> INLINE void write_run(T *to, const T *from) {
#ifdef __CUDA_ARCH__
    if constexpr (N * sizeof(T) == 16) {
        u32 w[4];
        memcpy(w, from, 16);
        asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(w[0]), "r"(w[1]), "r"(w[2]), "r"(w[3]));
    } else
#endif
        copy_run<N>(to, from);
}

extern __shared__ __align__(1024) u8 shared_memory[];
INLINE void barrier() { __syncthreads(); }

// The value that another lane of the warp has. All 32 lanes must ask.
template <class T> INLINE T shuffle(T value, i64 lane) {
    return (T)__shfl_sync(0xffffffffu, +value, (int)lane);
}

#ifdef __CUDA_ARCH__
INLINE float from_half(u16 bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}
INLINE u16 to_half(float value) {
    u16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}

// A fetch brings 4, 8 or 16 bytes to shared memory in the background, or zeros if they are absent.
// Fetches go in groups, and a thread can wait for all but the latest of its own groups.
template <int N, class T> INLINE void fetch(T *to, const T *from, bool is_present) {
#if __CUDA_ARCH__ >= 800
    const u32 place = __cvta_generic_to_shared(to), bytes = is_present ? N * sizeof(T) : 0;
    if constexpr (N * sizeof(T) == 16)
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(place), "l"(from), "r"(bytes));
    else
        asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(place), "l"(from),
                     "n"(N * sizeof(T)), "r"(bytes));
#else
    *(Run<T, N> *)to = is_present ? *(const Run<T, N> *)from : Run<T, N>{};
#endif
}
INLINE void end_group() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.commit_group;");
#endif
}
template <int pending> INLINE void await_groups() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_group %0;" ::"n"(pending) : "memory");
#endif
}
#endif
