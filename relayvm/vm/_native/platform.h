/* What Cython cannot say: atomics, checked arithmetic, and the processor's own instructions. */
#pragma once

#include <stdint.h>
#include <string.h>
#include <unistd.h>

/* A load acquires, a store releases, and an update does both. All but the store are also in one
 * order that every thread agrees on, so to write one word and then read another, write by update. */
#define load_atomic(place) __atomic_load_n(place, __ATOMIC_SEQ_CST)
#define store_atomic(place, value) __atomic_store_n(place, value, __ATOMIC_RELEASE)
#define add_atomic(place, amount) __atomic_add_fetch(place, amount, __ATOMIC_SEQ_CST)
#define replace_atomic(place, old, value) __sync_bool_compare_and_swap(place, old, value)

#define add_overflows __builtin_add_overflow
#define subtract_overflows __builtin_sub_overflow
#define multiply_overflows __builtin_mul_overflow
#define highest_bit(word) (63 - __builtin_clzll(word))

#ifdef __linux__
#include <sched.h>
#include <sys/mman.h>
#define advise_huge_pages(start, size) madvise(start, size, MADV_HUGEPAGE)
static int64_t allowed_processors(void) {
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
    return sysconf(_SC_NPROCESSORS_ONLN);
}
#else
#define advise_huge_pages(start, size)
static int64_t allowed_processors(void) { return sysconf(_SC_NPROCESSORS_ONLN); }
#endif

/* glibc keeps freed pages that lie below one in use, until it is asked for them. */
#ifdef __GLIBC__
#include <malloc.h>
#define return_free_pages() malloc_trim(0)
#else
#define return_free_pages()
#endif

/* AddressSanitizer sees a stale pointer only if its block has gone back to malloc. */
#ifdef __SANITIZE_ADDRESS__
#define REUSES_BLOCKS 0
#else
#define REUSES_BLOCKS 1
#endif

/* CRC-32. A remainder is a polynomial over GF(2) with the coefficient of x^0 in its top bit. */

static inline uint32_t crc_times_x(uint32_t remainder) {
    return (remainder >> 1) ^ (remainder & 1 ? 0xEDB88320u : 0);
}

static uint32_t crc_by_bits(uint32_t remainder, const uint8_t *data, int64_t size) {
    for (int64_t i = 0; i < size; i++) {
        remainder ^= data[i];
        for (int bit = 0; bit < 8; bit++) remainder = crc_times_x(remainder);
    }
    return remainder;
}

#if defined(__x86_64__)
#include <cpuid.h>
#include <wmmintrin.h>

#define HOST_ARCHITECTURE "x86_64"
#define relax_processor _mm_pause
#define WIDEST_LINE 64
#define flush_instructions __builtin___clear_cache

/* MXCSR. Its lowest six bits only record exceptions; by default the next six mask them all. */
enum { DEFAULT_FLOAT_STATE = 0x1F80, FLOAT_STATUS_BITS = 0x3F };
#define float_state _mm_getcsr
#define set_float_state _mm_setcsr

/* Which registers the operating system saves. A feature is of no use without them. */
enum { SAVES_NOTHING = 0, SAVES_YMM = 0x06, SAVES_ZMM = 0xE6 };

static unsigned saved_registers(void) {
    unsigned eax, ebx, ecx, edx;
    if (!__get_cpuid(1, &eax, &ebx, &ecx, &edx) || !(ecx & bit_OSXSAVE)) return SAVES_NOTHING;
    __asm__("xgetbv" : "=a"(eax), "=d"(edx) : "c"(0));
    return eax;
}

/* Takes LLVM's name for a feature. One that is not listed counts as absent. */
static int host_has_feature(const char *name) {
    enum { EAX, EBX, ECX, EDX };
    static const struct {
        const char *name;
        unsigned leaf, subleaf, word, mask, needs;
    } features[] = {
        {"sse4.2", 1, 0, ECX, bit_SSE4_2, SAVES_NOTHING},
        {"movbe", 1, 0, ECX, bit_MOVBE, SAVES_NOTHING},
        {"popcnt", 1, 0, ECX, bit_POPCNT, SAVES_NOTHING},
        {"lzcnt", 0x80000001, 0, ECX, bit_LZCNT, SAVES_NOTHING},
        {"sse4a", 0x80000001, 0, ECX, bit_SSE4a, SAVES_NOTHING},
        {"bmi", 7, 0, EBX, bit_BMI, SAVES_NOTHING},
        {"bmi2", 7, 0, EBX, bit_BMI2, SAVES_NOTHING},
        {"avx", 1, 0, ECX, bit_AVX, SAVES_YMM},
        {"f16c", 1, 0, ECX, bit_F16C, SAVES_YMM},
        {"fma", 1, 0, ECX, bit_FMA, SAVES_YMM},
        {"avx2", 7, 0, EBX, bit_AVX2, SAVES_YMM},
        {"avxvnni", 7, 1, EAX, 1u << 4, SAVES_YMM},
        {"avx512f", 7, 0, EBX, bit_AVX512F, SAVES_ZMM},
        {"avx512bw", 7, 0, EBX, bit_AVX512BW, SAVES_ZMM},
        {"avx512cd", 7, 0, EBX, bit_AVX512CD, SAVES_ZMM},
        {"avx512dq", 7, 0, EBX, bit_AVX512DQ, SAVES_ZMM},
        {"avx512vl", 7, 0, EBX, bit_AVX512VL, SAVES_ZMM},
        {"avx512vnni", 7, 0, ECX, bit_AVX512VNNI, SAVES_ZMM},
    };
    for (size_t i = 0; i < sizeof features / sizeof *features; i++) {
        if (strcmp(features[i].name, name) != 0) continue;
        unsigned words[4] = {0};
        __get_cpuid_count(features[i].leaf, features[i].subleaf, &words[EAX], &words[EBX],
                          &words[ECX], &words[EDX]);
        return (words[features[i].word] & features[i].mask) &&
               (saved_registers() & features[i].needs) == features[i].needs;
    }
    return 0;
}

static uint64_t crc_power_of_x(int exponent) {
    uint32_t remainder = 0x80000000u;
    while (exponent--) remainder = crc_times_x(remainder);
    return remainder;
}

/* Keeps 64 bytes that have the same remainder as all that was read. Each step moves them 512 bits
 * on and adds the next 64. A lane's first half stands 64 bits further back than its second, and a
 * product of bit-reversed words comes out multiplied by x^33, which the exponents take off. */
__attribute__((target("pclmul")))
static uint32_t crc_by_folding(uint32_t remainder, const uint8_t *data, int64_t size) {
    const __m128i powers = _mm_set_epi64x(crc_power_of_x(512 - 33), crc_power_of_x(512 + 64 - 33));
    __m128i lanes[4];
    memcpy(lanes, data, 64);
    lanes[0] ^= _mm_cvtsi32_si128((int)remainder);
    for (data += 64, size -= 64; size >= 64; data += 64, size -= 64) {
#pragma GCC unroll 4
        for (int i = 0; i < 4; i++) {
            lanes[i] = _mm_clmulepi64_si128(lanes[i], powers, 0x00) ^
                       _mm_clmulepi64_si128(lanes[i], powers, 0x11) ^
                       _mm_loadu_si128((const __m128i *)data + i);
        }
    }
    return crc_by_bits(crc_by_bits(0, (const uint8_t *)lanes, 64), data, size);
}

static uint32_t crc_remainder(uint32_t remainder, const uint8_t *data, int64_t size) {
    if (size < 64 || !__builtin_cpu_supports("pclmul")) return crc_by_bits(remainder, data, size);
    return crc_by_folding(remainder, data, size);
}

#elif defined(__aarch64__)

#define HOST_ARCHITECTURE "aarch64"
#define relax_processor() __asm__ volatile("isb") /* Most cores take no time over `yield`. */
#define WIDEST_LINE 128 /* Apple's cache lines are so long. */

/* FPCR. Exceptions are recorded in another register. */
enum { DEFAULT_FLOAT_STATE = 0, FLOAT_STATUS_BITS = 0 };

static inline uint64_t float_state(void) {
    uint64_t state;
    __asm__ volatile("mrs %0, fpcr" : "=r"(state));
    return state;
}

static inline void set_float_state(uint64_t state) {
    __asm__ volatile("msr fpcr, %0" : : "r"(state) : "memory");
}

#ifdef __linux__
#include <linux/membarrier.h>
#include <sys/auxv.h>
#include <sys/syscall.h>
#define HAS_CRC_INSTRUCTIONS (getauxval(AT_HWCAP) & HWCAP_CRC32)
#define HAS_DOT_PRODUCTS (getauxval(AT_HWCAP) & HWCAP_ASIMDDP)

/* Clearing reaches every core's cache, but only this core's pipeline. Another may have fetched
 * ahead from code that lay at this address before, until the kernel makes it start afresh. */
static void flush_instructions(char *start, char *end) {
    __builtin___clear_cache(start, end);
    syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED_SYNC_CORE, 0, 0);
    syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED_SYNC_CORE, 0, 0);
}
#else
#define flush_instructions __builtin___clear_cache
#define HAS_CRC_INSTRUCTIONS 1
#define HAS_DOT_PRODUCTS 0
#endif

static int host_has_feature(const char *name) {
    return strcmp(name, "neon") == 0 || (strcmp(name, "dotprod") == 0 && HAS_DOT_PRODUCTS);
}

static uint32_t crc_remainder(uint32_t remainder, const uint8_t *data, int64_t size) {
    if (HAS_CRC_INSTRUCTIONS) {
        for (uint64_t word; size >= 8; data += 8, size -= 8) {
            memcpy(&word, data, 8);
            __asm__(".arch_extension crc\n crc32x %w0, %w0, %x1" : "+r"(remainder) : "r"(word));
        }
    }
    return crc_by_bits(remainder, data, size);
}

#else
#error "relayvm runs on x86-64 and aarch64"
#endif

/* A member of no size. What follows it in a struct shares no cache line with what comes before. */
typedef struct { char nothing[0]; } __attribute__((aligned(WIDEST_LINE))) LineBreak;

/* IEEE 754's defaults: round to nearest, keep subnormals, trap nothing. Writing the state stalls
 * the processor, so a thread that already has them only reads it. */
static inline int has_default_floats(uint64_t state) {
    return (state & ~(uint64_t)FLOAT_STATUS_BITS) == DEFAULT_FLOAT_STATE;
}

static inline uint64_t enter_default_floats(void) {
    uint64_t earlier = float_state();
    if (!has_default_floats(earlier)) set_float_state(DEFAULT_FLOAT_STATE);
    return earlier;
}

static inline void leave_default_floats(uint64_t earlier) {
    if (!has_default_floats(earlier)) set_float_state(earlier);
}

/* The same function as zlib's crc32. */
static uint32_t extend_checksum(uint32_t checksum, const void *data, int64_t size) {
    return ~crc_remainder(~checksum, data, size);
}
