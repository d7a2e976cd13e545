// A block's product of two stages on tensor cores, into 128 x 128 sums of which a thread has 64.
//
// A stage is 128 lines of 128 bytes, and starts on a multiple of 1024. With its depth last, a line
// is one position. Otherwise a line is one depth of 64 positions, and 64 lines make each half.
// Piece p of line l, of 16 bytes, lies at p ^ l % 8, which spreads a column over all banks.

#ifdef __CUDA_ARCH__
enum Format { float16, bfloat16, float32 };  // The last is rounded to TF32, and has its depth last.

#define SUMS4(n) "+f"(sum[n]), "+f"(sum[n + 1]), "+f"(sum[n + 2]), "+f"(sum[n + 3])
#define SUMS16(n) SUMS4(n), SUMS4(n + 4), SUMS4(n + 8), SUMS4(n + 12)

// Four sums of a thread lie in an area of 16 x 8.
template <int pitch> INLINE void store_area(float *area, const float *sum) {
    float *first = area + threadIdx.x % 32 / 4 * pitch + threadIdx.x % 4 * 2;
    copy_run<2>(first, sum), copy_run<2>(first + 8 * pitch, sum + 2);
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
// On Hopper, four warps take 64 rows together, and read the stages by themselves.

INLINE void show_tensor_cores() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// Says where an operand starts, how far apart its halves and its groups of 8 lines are, and that it
// is swizzled in lines of 128 bytes.
template <bool is_depth_last> INLINE u64 describe(const void *stage, int half) {
    u32 start = __cvta_generic_to_shared(stage) + half * 8192;
    return (start & 0x3FFFF) / 16 | u64(is_depth_last ? 1 : 8192 / 16) << 16 | u64(1024 / 16) << 32 | 1ULL << 62;
}

#define WGMMA(form, transposes)                                                                   \
    asm volatile("wgmma.mma_async.sync.aligned.m64n128" form " {"                                 \
                 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "         \
                 "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, " \
                 "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, " \
                 "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"   \
                 "}, %64, %65, 1, 1, 1" transposes ";"                                            \
                 : SUMS16(0), SUMS16(16), SUMS16(32), SUMS16(48)                                  \
                 : "l"(a), "l"(b), "n"(+!left_is_depth_last), "n"(+!right_is_depth_last))

template <Format format, bool left_is_depth_last, bool right_is_depth_last>
INLINE void multiply_rounded(float *sum, const void *left, const void *right) {
    // The shuffle tells the compiler that all lanes agree.
    u64 a = describe<left_is_depth_last>(left, shuffle(threadIdx.x / 128, 0));
    u64 b = describe<right_is_depth_last>(right, 0);
    asm volatile("wgmma.fence.sync.aligned;" : SUMS16(0), SUMS16(16), SUMS16(32), SUMS16(48)::"memory");
#pragma unroll
    for (int quarter = 0; quarter < 4; quarter++) {
        if constexpr (format == float16) WGMMA("k16.f32.f16.f16", ", %66, %67");
        if constexpr (format == bfloat16) WGMMA("k16.f32.bf16.bf16", ", %66, %67");
        if constexpr (format == float32) WGMMA("k8.f32.tf32.tf32", "");
        a += (left_is_depth_last ? 32 : 2048) / 16, b += (right_is_depth_last ? 32 : 2048) / 16;
    }
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}
INLINE void await_sums(float *sum) {
    asm volatile("wgmma.wait_group.sync.aligned 0;" : SUMS16(0), SUMS16(16), SUMS16(32), SUMS16(48)::"memory");
}

template <int pitch> INLINE void store_sums(float *tile, const float *sum) {
#pragma unroll
    for (int n = 0; n < 16; n++) store_area<pitch>(tile + threadIdx.x / 32 * 16 * pitch + 8 * n, sum + 4 * n);
}

#else
// Elsewhere each warp takes 64 rows and 32 columns, and passes its operands through registers.

INLINE void show_tensor_cores() {}
INLINE void await_sums(float *) {}

// 16 positions from `first` on, over a quarter of the depth.
template <bool is_depth_last> INLINE void load_fragment(u32 *f, const void *stage, int first, int quarter) {
    int within = threadIdx.x % 8, position = first + (threadIdx.x & 8), k = 2 * quarter + threadIdx.x / 16 % 2;
    int line = (is_depth_last ? position : position / 64 * 64 + 8 * k) + within;
    int piece = is_depth_last ? k : position % 64 / 8;
    u32 place = __cvta_generic_to_shared(stage) + line * 128 + (piece ^ within) * 16;
#define LDMATRIX(form)                                                                       \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" form ".shared.b16 {%0, %1, %2, %3}, [%4];"  \
                 : "=r"(f[0]), "=r"(f[1]), "=r"(f[2]), "=r"(f[3]) : "r"(place) : "memory")
    if constexpr (is_depth_last) LDMATRIX("");
    else LDMATRIX(".trans");
}

template <Format format> INLINE void multiply_area(float *sum, const u32 *a, const u32 *b) {
#define MMA(form)                                                                                     \
    asm("mma.sync.aligned.m16n8" form ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
        : SUMS4(0) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[2]))
    if constexpr (format == float16) MMA("k16.row.col.f32.f16.f16");
    if constexpr (format == bfloat16) MMA("k16.row.col.f32.bf16.bf16");
    if constexpr (format == float32) MMA("k8.row.col.f32.tf32.tf32");
}

template <Format format, bool left_is_depth_last, bool right_is_depth_last>
INLINE void multiply_rounded(float *sum, const void *left, const void *right) {
    const int top = threadIdx.x / 128 * 64, leftmost = threadIdx.x / 32 % 4 * 32;
#pragma unroll
    for (int quarter = 0; quarter < 4; quarter++) {
        u32 a[4], b[2][4];
        load_fragment<right_is_depth_last>(b[0], right, leftmost, quarter);
        load_fragment<right_is_depth_last>(b[1], right, leftmost + 16, quarter);
#pragma unroll
        for (int i = 0; i < 4; i++) {
            load_fragment<left_is_depth_last>(a, left, top + 16 * i, quarter);
#pragma unroll
            for (int j = 0; j < 4; j++) multiply_area<format>(sum + 16 * i + 4 * j, a, b[j / 2] + j % 2);
        }
    }
}

template <int pitch> INLINE void store_sums(float *tile, const float *sum) {
    tile += threadIdx.x / 128 * 64 * pitch + threadIdx.x / 32 % 4 * 32;
#pragma unroll
    for (int n = 0; n < 16; n++) store_area<pitch>(tile + n / 4 * 16 * pitch + n % 4 * 8, sum + 4 * n);
}
#endif

// Left alone, tensor cores would cut the last bits off, and make every product too small.
INLINE void round_to_tf32(void *stage) {
#pragma unroll
    for (int n = 0; n < 4; n++) {
        __align__(16) u32 piece[4];
        u32 *place = (u32 *)stage + 4 * (threadIdx.x + 256 * n);
        copy_run<4>(piece, place);
        for (u32 &bits : piece) asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(reinterpret<float>(bits)));
        copy_run<4>(place, piece);
    }
}

// The sums are complete, and the stages free, after `await_sums`.
template <Format format, bool left_is_depth_last, bool right_is_depth_last>
INLINE void multiply_stages(float *sum, void *left, void *right) {
    if constexpr (format == float32) round_to_tf32(left), round_to_tf32(right), show_tensor_cores(), barrier();
    multiply_rounded<format, left_is_depth_last, right_is_depth_last>(sum, left, right);
}
#endif
