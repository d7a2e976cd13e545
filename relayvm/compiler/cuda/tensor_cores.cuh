// Products of 16 x 16 tiles by a whole warp. Each lane holds a fragment, whose layout is opaque.
// Both operands lie in memory with their depth last.

#ifdef __CUDA_ARCH__
#define SET4(f) "=r"(f[0]), "=r"(f[1]), "=r"(f[2]), "=r"(f[3])
#define USE4(f) "r"(f[0]), "r"(f[1]), "r"(f[2]), "r"(f[3])
#define SUMS(c) c(sum[0]), c(sum[1]), c(sum[2]), c(sum[3]), c(sum[4]), c(sum[5]), c(sum[6]), c(sum[7])
#define EIGHT "{%0, %1, %2, %3, %4, %5, %6, %7}"

#define LOAD8(name, T, form)                                                        \
    INLINE void name(u32 *f, const T *tile, int stride) {                           \
        asm volatile("wmma.load." form " " EIGHT ", [%8], %9;"                      \
                     : SET4(f), SET4((f + 4)) : "l"(tile), "r"(stride) : "memory"); \
    }
#define LOAD4(name, T, form)                                             \
    INLINE void name(u32 *f, const T *tile, int stride) {                \
        asm volatile("wmma.load." form " {%0, %1, %2, %3}, [%4], %5;"    \
                     : SET4(f) : "l"(tile), "r"(stride) : "memory");     \
    }
#define MULTIPLY4(name, form)                                                       \
    INLINE void name(float *sum, const u32 *a, const u32 *b) {                      \
        asm volatile("wmma.mma.sync.aligned.row.col." form " " EIGHT                \
                     ", {%8, %9, %10, %11}, {%12, %13, %14, %15}, " EIGHT ";"       \
                     : SUMS("+f") : USE4(a), USE4(b));                              \
    }

LOAD8(load_left_float16, u16, "a.sync.aligned.row.m16n16k16.f16")
LOAD8(load_right_float16, u16, "b.sync.aligned.col.m16n16k16.f16")
INLINE void multiply_float16(float *sum, const u32 *a, const u32 *b) {
    asm volatile("wmma.mma.sync.aligned.row.col.m16n16k16.f32.f32 " EIGHT
                 ", {%8, %9, %10, %11, %12, %13, %14, %15}"
                 ", {%16, %17, %18, %19, %20, %21, %22, %23}, " EIGHT ";"
                 : SUMS("+f") : USE4(a), USE4((a + 4)), USE4(b), USE4((b + 4)));
}

LOAD4(load_left_bfloat16, u16, "a.sync.aligned.row.m16n16k16.bf16")
LOAD4(load_right_bfloat16, u16, "b.sync.aligned.col.m16n16k16.bf16")
MULTIPLY4(multiply_bfloat16, "m16n16k16.f32.bf16.bf16.f32")

// These are 8 deep, and take floats that have been rounded to TF32.
LOAD4(load_left_float32, float, "a.sync.aligned.row.m16n16k8.tf32")
LOAD4(load_right_float32, float, "b.sync.aligned.col.m16n16k8.tf32")
MULTIPLY4(multiply_float32, "m16n16k8.f32.tf32.tf32.f32")

INLINE void store_sums(float *tile, const float *sum) {
    asm volatile("wmma.store.d.sync.aligned.row.m16n16k16.f32 [%8], " EIGHT ", %9;"
                 : : SUMS("f"), "l"(tile), "r"(16) : "memory");
}
INLINE void store_shallow_sums(float *tile, const float *sum) {
    asm volatile("wmma.store.d.sync.aligned.row.m16n16k8.f32 [%8], " EIGHT ", %9;"
                 : : SUMS("f"), "l"(tile), "r"(16) : "memory");
}
#endif
