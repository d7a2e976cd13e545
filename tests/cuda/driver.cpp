// A stand-in for libcuda.so.1, which runs kernels on the CPU.
//
// The host cannot touch its device memory, and kernels are given no other. New memory is full of
// NaNs, a copy to the host arrives only at the next wait, and each call is checked as cuda.h says.

#include <dlfcn.h>
#include <string.h>
#include <sys/mman.h>

#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "threads.h"

enum {
    SUCCESS = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NOT_INITIALIZED = 3, NO_DEVICE = 100,
    INVALID_DEVICE = 101, INVALID_IMAGE = 200, INVALID_CONTEXT = 201, NO_BINARY_FOR_GPU = 209,
    INVALID_HANDLE = 400, NOT_FOUND = 500, ILLEGAL_ADDRESS = 700, LAUNCH_FAILED = 719,
};

// Tests set the first group and read the second.
struct State {
    long version = 13990, devices = 1, capability = 90, memory = 1L << 32, fail_after = -1;
    long used, allocations, launches, uploads, uploaded_bytes, downloads, downloaded_bytes;
    long device_copies, device_copied_bytes, waits, context_waits, modules, loaded_ptx, sticky_error;
};
extern "C" {
State stand_in;
alignas(1024) char shared_memory[256 << 10];
}

static int most_shared() { return (stand_in.capability < 80 ? 64 : 99) << 10; }

struct Code { long architecture; bool is_ptx; std::string content, library; };
struct Function { bool (*check)(void **); void (*run)(void **); unsigned most_shared = 48 << 10; };
struct Module { void *library; std::map<std::string, Function> functions; };
struct Download { void *to; std::string bytes; };

static const size_t SPACE = 1L << 33, FENCE = 256;
static std::recursive_mutex mutex;
static bool is_initialized;
static char the_context, the_stream, the_pool, *space;
static thread_local int context_depth;
static std::map<char *, size_t> blocks;
static std::vector<Code> codes;
static std::vector<Download> downloads;

static size_t extent() {
    return blocks.empty() ? 0 : blocks.rbegin()->first + blocks.rbegin()->second + FENCE - space;
}

struct Unlocked {
    size_t size = extent();
    Unlocked() { mprotect(space, size, PROT_READ | PROT_WRITE); }
    ~Unlocked() { mprotect(space, size, PROT_NONE); }
};

static bool is_device(const void *address, size_t size) {
    auto after = blocks.upper_bound((char *)address);
    return after != blocks.begin() && (char *)address + size <= (--after)->first + after->second;
}
static bool is_host(const char *address) { return address && (address < space || address >= space + SPACE); }

static bool has_whole_fence(char *block, size_t size) {
    for (size_t n = 0; n < FENCE; n++)
        if (block[size + n] != -1) return false;
    return true;
}

#define REQUIRE(condition, error) if (!(condition)) return error
#define CALL                                                \
    std::lock_guard<std::recursive_mutex> guard(mutex);     \
    REQUIRE(is_initialized, NOT_INITIALIZED)
#define IN_CONTEXT                                          \
    CALL;                                                   \
    REQUIRE(context_depth > 0, INVALID_CONTEXT);            \
    REQUIRE(!stand_in.sticky_error, stand_in.sticky_error); \
    REQUIRE(stand_in.fail_after < 0 || stand_in.fail_after--, OUT_OF_MEMORY)
#define ON_STREAM IN_CONTEXT; REQUIRE(stream == &the_stream, INVALID_HANDLE)

extern "C" {

bool stand_in_owns(const void *address) { return is_device(address, 0); }

// Says which library stands for a cubin or for PTX.
void stand_in_register(long architecture, long is_ptx, const char *content, size_t size, const char *library) {
    codes.push_back({architecture, is_ptx != 0, std::string(content, size), library});
}

int cuDriverGetVersion(int *version) { return *version = stand_in.version, SUCCESS; }

int cuInit(unsigned flags) {
    REQUIRE(flags == 0, INVALID_VALUE);
    REQUIRE(stand_in.devices > 0, NO_DEVICE);
    if (!space) space = (char *)mmap(0, SPACE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return is_initialized = true, SUCCESS;
}

int cuGetErrorString(int error, const char **text) {
    return *text = error == OUT_OF_MEMORY ? "out of memory" : "stand-in error", SUCCESS;
}

int cuDeviceGetCount(int *count) { CALL; return *count = stand_in.devices, SUCCESS; }

int cuDeviceGet(int *device, int index) {
    CALL;
    REQUIRE(0 <= index && index < stand_in.devices, INVALID_DEVICE);
    return *device = index, SUCCESS;
}

int cuDeviceGetAttribute(int *value, int attribute, int) {
    CALL;
    if (attribute == 97) return *value = most_shared(), SUCCESS;
    REQUIRE(attribute == 75 || attribute == 76, INVALID_VALUE);
    return *value = attribute == 75 ? stand_in.capability / 10 : stand_in.capability % 10, SUCCESS;
}

int cuDevicePrimaryCtxRetain(void **context, int) { CALL; return *context = &the_context, SUCCESS; }

int cuCtxPushCurrent_v2(void *context) {
    CALL;
    REQUIRE(context == &the_context && context_depth == 0, INVALID_CONTEXT);  // None is left behind.
    return context_depth++, SUCCESS;
}

int cuCtxPopCurrent_v2(void **context) {
    CALL;
    REQUIRE(context_depth > 0, INVALID_CONTEXT);
    return *context = &the_context, context_depth--, SUCCESS;
}

int cuCtxSynchronize() { IN_CONTEXT; return stand_in.context_waits++, SUCCESS; }
int cuStreamCreate(void **stream, unsigned) { IN_CONTEXT; return *stream = &the_stream, SUCCESS; }

int cuStreamSynchronize(void *stream) {
    std::lock_guard<std::recursive_mutex> outer(mutex);
    for (Download &download : downloads) memcpy(download.to, download.bytes.data(), download.bytes.size());
    downloads.clear();
    ON_STREAM;
    return stand_in.waits++, SUCCESS;
}

int cuMemPoolCreate(void **pool, const int *properties) {
    IN_CONTEXT;
    const int expected[22] = {1, 0, 1, properties[3]};
    REQUIRE(memcmp(properties, expected, sizeof expected) == 0, INVALID_VALUE);
    return *pool = &the_pool, SUCCESS;
}

int cuMemPoolSetAttribute(void *pool, int attribute, void *) {
    IN_CONTEXT;
    return pool == &the_pool && attribute == 4 ? SUCCESS : INVALID_VALUE;
}

int cuMemPoolTrimTo(void *pool, size_t) { IN_CONTEXT; return pool == &the_pool ? SUCCESS : INVALID_VALUE; }

int cuMemAllocFromPoolAsync(char **address, size_t size, void *pool, void *stream) {
    ON_STREAM;
    REQUIRE(size > 0 && pool == &the_pool, INVALID_VALUE);
    REQUIRE(size <= size_t(stand_in.memory - stand_in.used), OUT_OF_MEMORY);
    char *start = space;
    for (auto [block, length] : blocks) {
        if (start + size + FENCE <= block) break;
        start = block + (length + FENCE + 255) / 256 * 256;
    }
    blocks[*address = start] = size;
    Unlocked unlocked;
    memset(start, -1, size + FENCE);
    return stand_in.used += size, stand_in.allocations++, SUCCESS;
}

int cuMemFreeAsync(char *address, void *stream) {
    CALL;
    REQUIRE(context_depth > 0 && stream == &the_stream, INVALID_CONTEXT);
    REQUIRE(blocks.count(address), stand_in.sticky_error = INVALID_VALUE);
    Unlocked unlocked;
    if (!has_whole_fence(address, blocks[address])) stand_in.sticky_error = ILLEGAL_ADDRESS;
    memset(address, -1, blocks[address]);
    stand_in.used -= blocks[address];
    return blocks.erase(address), SUCCESS;
}

int cuMemcpyHtoDAsync_v2(char *to, const char *from, size_t size, void *stream) {
    ON_STREAM;
    REQUIRE(is_device(to, size) && is_host(from), INVALID_VALUE);
    Unlocked unlocked;
    memcpy(to, from, size);
    return stand_in.uploads++, stand_in.uploaded_bytes += size, SUCCESS;
}

int cuMemcpyDtoHAsync_v2(char *to, const char *from, size_t size, void *stream) {
    ON_STREAM;
    REQUIRE(is_host(to) && is_device(from, size), INVALID_VALUE);
    Unlocked unlocked;
    downloads.push_back({memset(to, -1, size), std::string(from, size)});
    return stand_in.downloads++, stand_in.downloaded_bytes += size, SUCCESS;
}

int cuMemcpyDtoDAsync_v2(char *to, const char *from, size_t size, void *stream) {
    ON_STREAM;
    REQUIRE(is_device(to, size) && is_device(from, size), INVALID_VALUE);
    Unlocked unlocked;
    memcpy(to, from, size);
    return stand_in.device_copies++, stand_in.device_copied_bytes += size, SUCCESS;
}

int cuModuleLoadData(Module **module, const char *image) {
    IN_CONTEXT;
    for (Code &code : codes) {
        size_t same = 0;
        while (same < code.content.size() && image[same] == code.content[same]) same++;
        if (same < code.content.size()) continue;
        bool is_near = code.is_ptx || code.architecture / 10 == stand_in.capability / 10;
        REQUIRE(is_near && code.architecture <= stand_in.capability, NO_BINARY_FOR_GPU);
        *module = new Module{dlopen(code.library.c_str(), RTLD_NOW), {}};
        REQUIRE((*module)->library, INVALID_IMAGE);
        return stand_in.modules++, stand_in.loaded_ptx += code.is_ptx, SUCCESS;
    }
    return INVALID_IMAGE;
}

int cuModuleUnload(Module *module) {
    CALL;
    dlclose(module->library);
    delete module;
    return stand_in.modules--, SUCCESS;
}

int cuModuleGetFunction(Function **function, Module *module, const char *name) {
    IN_CONTEXT;
    auto find = [&](std::string prefix) { return dlsym(module->library, (prefix + name).c_str()); };
    REQUIRE(find("run_"), NOT_FOUND);
    *function = &module->functions[name];
    **function = {(bool (*)(void **))find("check_"), (void (*)(void **))find("run_")};
    return SUCCESS;
}

int cuFuncSetAttribute(Function *function, int attribute, int value) {
    IN_CONTEXT;
    REQUIRE(attribute == 8 && value <= most_shared(), INVALID_VALUE);
    return function->most_shared = value, SUCCESS;
}

int cuLaunchKernel(Function *function, unsigned blocks_x, unsigned blocks_y, unsigned blocks_z,
                   unsigned threads_x, unsigned threads_y, unsigned threads_z, unsigned shared,
                   void *stream, void **parameters, void **extra) {
    ON_STREAM;
    REQUIRE(function, INVALID_HANDLE);
    REQUIRE(0 < blocks_x && blocks_x < 1u << 31 && blocks_y == 1 && blocks_z == 1, INVALID_VALUE);
    REQUIRE(threads_x == THREADS && threads_y == 1 && threads_z == 1, INVALID_VALUE);
    REQUIRE(parameters && !extra && shared <= function->most_shared, INVALID_VALUE);
    stand_in.launches++;
    // As on a GPU, a kernel's own failure shows in later calls, and in all of them.
    if (!function->check(parameters)) return stand_in.sticky_error = ILLEGAL_ADDRESS, SUCCESS;
    Unlocked unlocked;
    thread_body = [=] { function->run(parameters); };
    for (unsigned block = 0; block < blocks_x; block++) {
        memset(shared_memory, -1, shared + FENCE);
        if (!run_block(block)) return stand_in.sticky_error = LAUNCH_FAILED, SUCCESS;
        if (!has_whole_fence(shared_memory, shared)) return stand_in.sticky_error = ILLEGAL_ADDRESS, SUCCESS;
    }
    return SUCCESS;
}
}
