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

// Bundles of two int16, or of four uint8 and four int8.
INLINE i32 multiply_pairs(i32 a, i32 b) {
    return (u32)((i16)a * (i16)b) + (u32)((a >> 16) * (b >> 16));
}
INLINE i32 multiply_quads(i32 a, i32 b) {
    i32 sum = 0;
    for (int shift = 0; shift < 32; shift += 8) sum += (u8)(a >> shift) * (i8)(b >> shift);
    return sum;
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
template <class T> INLINE void copy_4(T *to, const T *from) { copy_run<4>(to, from); }
template <class T> INLINE void copy_8(T *to, const T *from) { copy_run<8>(to, from); }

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
#endif
