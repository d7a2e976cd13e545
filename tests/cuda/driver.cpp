// A stand-in for libcuda.so.1, which runs kernels on the CPU.
//
// The host cannot touch its device memory, and kernels are given no other. New memory is full of
// NaNs, and each call is checked as cuda.h says. A stream's work is done only at the next wait, so a
// copy reads and writes the host's memory as late as NVIDIA allows, whether that is pinned or not.

#include <dlfcn.h>
#include <string.h>
#include <sys/mman.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <set>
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
    long graphs, instances, instantiations, node_updates, replays, replayed_kernels, most_used;
};
extern "C" {
State stand_in;
alignas(1024) char shared_memory[256 << 10];
}

static int most_shared() { return (stand_in.capability < 80 ? 64 : 99) << 10; }

struct Code { long architecture; bool is_ptx; std::string content, library; };
struct Gpu;
struct Function {
    bool (*check)(void **);
    void (*run)(void **);
    int parameters;
    Gpu *gpu;
    unsigned most_shared = 48 << 10;
};
struct Module { void *library; Gpu *gpu; std::map<std::string, Function> functions; };
struct Kernel { Function *function; unsigned blocks, shared; std::vector<long> words; };

struct NodeParameters {  // CUDA_KERNEL_NODE_PARAMS_v2
    Function *function;
    unsigned blocks[3], threads[3], shared;
    void **parameters, **extra, *kernel, *context;
};
struct Node { Kernel kernel; std::vector<Node *> dependencies; };
struct Graph { std::vector<Node *> nodes; };
struct Instance { std::vector<Node *> order; std::map<Node *, Kernel> kernels; };

static const size_t SPACE = 1L << 33, FENCE = 256, MAX_GPUS = 2, MAX_QUEUED = 1024;
using Blocks = std::map<char *, size_t>;

struct Gpu {  // Its address is its context.
    char *space;
    size_t extent;
    Blocks blocks, live;  // As the host has asked for, and as far as the stream has come.
    std::vector<std::function<void()>> stream;
    char pool;
};

static std::recursive_mutex mutex;
static Gpu gpus[MAX_GPUS], *running;
static thread_local Gpu *current;
static std::vector<Code> codes;
static std::set<Graph *> graphs;
static std::set<Node *> nodes;
static std::set<Instance *> instances;

static void drain(Gpu *gpu) {
    running = gpu;
    mprotect(gpu->space, gpu->extent, PROT_READ | PROT_WRITE);
    for (auto &work : gpu->stream) work();
    mprotect(gpu->space, gpu->extent, PROT_NONE);
    gpu->stream.clear();
    auto last = gpu->blocks.rbegin();  // Protecting pages takes time, so leave out the free ones.
    gpu->extent = gpu->blocks.empty() ? 0 : last->first + last->second + FENCE - gpu->space;
}

static int enqueue(std::function<void()> work) {
    if (current->stream.size() == MAX_QUEUED) drain(current);
    return current->stream.push_back(work), SUCCESS;
}

static bool lies_in(Blocks &blocks, const void *address, size_t size) {
    auto after = blocks.upper_bound((char *)address);
    return after != blocks.begin() && (char *)address + size <= (--after)->first + after->second;
}
static bool is_device(const void *address, size_t size) { return lies_in(current->blocks, address, size); }
static bool is_host(const char *address) {
    return address && (address < gpus[0].space || address >= gpus[0].space + MAX_GPUS * SPACE);
}

static bool has_whole_fence(char *block, size_t size) {
    for (size_t n = 0; n < FENCE; n++)
        if (block[size + n] != -1) return false;
    return true;
}

#define REQUIRE(condition, error) if (!(condition)) return error
#define CALL                                                \
    std::lock_guard<std::recursive_mutex> guard(mutex);     \
    REQUIRE(gpus[0].space, NOT_INITIALIZED)
#define IN_CONTEXT                                          \
    CALL;                                                   \
    REQUIRE(current, INVALID_CONTEXT);                      \
    REQUIRE(!stand_in.sticky_error, stand_in.sticky_error); \
    REQUIRE(stand_in.fail_after < 0 || stand_in.fail_after--, OUT_OF_MEMORY)
#define ON_STREAM IN_CONTEXT; REQUIRE(stream == &current->stream, INVALID_HANDLE)

// The values of the parameters are copied during the call.
static int read_kernel(const NodeParameters &given, Kernel *kernel) {
    auto &[function, blocks, threads, shared, parameters, extra, unused, context] = given;
    REQUIRE(function && function->gpu == current, INVALID_HANDLE);
    REQUIRE(0 < blocks[0] && blocks[0] < 1u << 31 && blocks[1] == 1 && blocks[2] == 1, INVALID_VALUE);
    REQUIRE(threads[0] == THREADS && threads[1] == 1 && threads[2] == 1, INVALID_VALUE);
    REQUIRE(parameters && !extra && shared <= function->most_shared, INVALID_VALUE);
    *kernel = {function, blocks[0], shared, {}};
    for (int n = 0; n < function->parameters; n++) kernel->words.push_back(*(long *)parameters[n]);
    return SUCCESS;
}

static int run_kernel(const Kernel &kernel) {
    std::vector<void *> parameters;
    for (const long &word : kernel.words) parameters.push_back((void *)&word);
    REQUIRE(kernel.function->check(parameters.data()), ILLEGAL_ADDRESS);
    thread_body = [&] { kernel.function->run(parameters.data()); };
    for (unsigned block = 0; block < kernel.blocks; block++) {
        memset(shared_memory, -1, kernel.shared + FENCE);
        REQUIRE(run_block(block), LAUNCH_FAILED);
        REQUIRE(has_whole_fence(shared_memory, kernel.shared), ILLEGAL_ADDRESS);
    }
    return SUCCESS;
}

// As on a GPU, a kernel's own failure shows in later calls, and in all of them.
static int enqueue_kernel(const Kernel &kernel) {
    return enqueue([=] { if (!stand_in.sticky_error) stand_in.sticky_error = run_kernel(kernel); });
}

static int enqueue_copy(char *to, const char *from, size_t size) {
    return enqueue([=] { memcpy(to, from, size); });
}

static void add_after_dependencies(Node *node, Instance *instance) {
    if (!instance->kernels.insert({node, node->kernel}).second) return;
    for (Node *dependency : node->dependencies) add_after_dependencies(dependency, instance);
    instance->order.push_back(node);
}

extern "C" {

bool stand_in_owns(const void *address) { return lies_in(running->live, address, 0); }

void stand_in_drain() {
    std::lock_guard<std::recursive_mutex> guard(mutex);
    for (Gpu &gpu : gpus) drain(&gpu);
}

// Says which library stands for a cubin or for PTX.
void stand_in_register(long architecture, long is_ptx, const char *content, size_t size, const char *library) {
    codes.push_back({architecture, is_ptx != 0, std::string(content, size), library});
}

int cuDriverGetVersion(int *version) { return *version = stand_in.version, SUCCESS; }

int cuInit(unsigned flags) {
    REQUIRE(flags == 0, INVALID_VALUE);
    REQUIRE(stand_in.devices > 0, NO_DEVICE);
    if (gpus[0].space) return SUCCESS;
    auto space = (char *)mmap(0, MAX_GPUS * SPACE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    for (size_t n = 0; n < MAX_GPUS; n++) gpus[n].space = space + n * SPACE;
    return SUCCESS;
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

int cuDevicePrimaryCtxRetain(Gpu **context, int device) { CALL; return *context = &gpus[device], SUCCESS; }

int cuCtxPushCurrent_v2(Gpu *context) {
    CALL;
    REQUIRE(gpus <= context && context < gpus + MAX_GPUS, INVALID_CONTEXT);
    REQUIRE(!current, INVALID_CONTEXT);  // None is left behind.
    return current = context, SUCCESS;
}

int cuCtxPopCurrent_v2(Gpu **context) {
    CALL;
    REQUIRE(current, INVALID_CONTEXT);
    return *context = current, current = nullptr, SUCCESS;
}

int cuCtxSynchronize() { IN_CONTEXT; return drain(current), stand_in.context_waits++, stand_in.sticky_error; }
int cuStreamCreate(void **stream, unsigned) { IN_CONTEXT; return *stream = &current->stream, SUCCESS; }

int cuStreamSynchronize(void *stream) {
    std::lock_guard<std::recursive_mutex> outer(mutex);
    if (current) drain(current);
    ON_STREAM;
    return stand_in.waits++, SUCCESS;
}

int cuMemPoolCreate(void **pool, const int *properties) {
    IN_CONTEXT;
    const int expected[22] = {1, 0, 1, int(current - gpus)};
    REQUIRE(memcmp(properties, expected, sizeof expected) == 0, INVALID_VALUE);
    return *pool = &current->pool, SUCCESS;
}

int cuMemPoolSetAttribute(void *pool, int attribute, void *) {
    IN_CONTEXT;
    return pool == &current->pool && attribute == 4 ? SUCCESS : INVALID_VALUE;
}

int cuMemPoolTrimTo(void *pool, size_t) { IN_CONTEXT; return pool == &current->pool ? SUCCESS : INVALID_VALUE; }

int cuMemAllocFromPoolAsync(char **address, size_t size, void *pool, void *stream) {
    ON_STREAM;
    REQUIRE(size > 0 && pool == &current->pool, INVALID_VALUE);
    REQUIRE(size <= size_t(stand_in.memory - stand_in.used), OUT_OF_MEMORY);
    char *start = current->space;
    for (auto [block, length] : current->blocks) {
        if (start + size + FENCE <= block) break;
        start = block + (length + FENCE + 255) / 256 * 256;
    }
    current->blocks[*address = start] = size;
    current->extent = std::max(current->extent, size_t(start + size + FENCE - current->space));
    stand_in.used += size, stand_in.allocations++;
    stand_in.most_used = std::max(stand_in.most_used, stand_in.used);
    return enqueue([=] { running->live[start] = size, memset(start, -1, size + FENCE); });
}

int cuMemFreeAsync(char *address, void *stream) {
    CALL;
    REQUIRE(current && stream == &current->stream, INVALID_CONTEXT);
    REQUIRE(current->blocks.count(address), stand_in.sticky_error = INVALID_VALUE);
    size_t size = current->blocks[address];
    stand_in.used -= size, current->blocks.erase(address);
    return enqueue([=] {
        if (!has_whole_fence(address, size)) stand_in.sticky_error = ILLEGAL_ADDRESS;
        running->live.erase(address), memset(address, -1, size);
    });
}

int cuMemcpyHtoDAsync_v2(char *to, const char *from, size_t size, void *stream) {
    ON_STREAM;
    REQUIRE(is_device(to, size) && is_host(from), INVALID_VALUE);
    stand_in.uploads++, stand_in.uploaded_bytes += size;
    return enqueue_copy(to, from, size);
}

int cuMemcpyDtoHAsync_v2(char *to, const char *from, size_t size, void *stream) {
    ON_STREAM;
    REQUIRE(is_host(to) && is_device(from, size), INVALID_VALUE);
    stand_in.downloads++, stand_in.downloaded_bytes += size;
    return enqueue_copy((char *)memset(to, -1, size), from, size);
}

int cuMemcpyDtoDAsync_v2(char *to, const char *from, size_t size, void *stream) {
    ON_STREAM;
    REQUIRE(is_device(to, size) && is_device(from, size), INVALID_VALUE);
    stand_in.device_copies++, stand_in.device_copied_bytes += size;
    return enqueue_copy(to, from, size);
}

int cuModuleLoadData(Module **module, const char *image) {
    IN_CONTEXT;
    for (Code &code : codes) {
        size_t same = 0;
        while (same < code.content.size() && image[same] == code.content[same]) same++;
        if (same < code.content.size()) continue;
        bool is_alike = (code.architecture == 87) == (stand_in.capability == 87);  // A Tegra.
        bool is_near = code.is_ptx || (is_alike && code.architecture / 10 == stand_in.capability / 10);
        REQUIRE(is_near && code.architecture <= stand_in.capability, NO_BINARY_FOR_GPU);
        *module = new Module{dlopen(code.library.c_str(), RTLD_NOW), current, {}};
        REQUIRE((*module)->library, INVALID_IMAGE);
        return stand_in.modules++, stand_in.loaded_ptx += code.is_ptx, SUCCESS;
    }
    return INVALID_IMAGE;
}

int cuModuleUnload(Module *module) {
    CALL;
    drain(module->gpu);
    dlclose(module->library);
    delete module;
    return stand_in.modules--, SUCCESS;
}

int cuModuleGetFunction(Function **function, Module *module, const char *name) {
    IN_CONTEXT;
    auto find = [&](std::string prefix) { return dlsym(module->library, (prefix + name).c_str()); };
    REQUIRE(find("run_"), NOT_FOUND);
    *function = &module->functions[name];
    **function = {(bool (*)(void **))find("check_"), (void (*)(void **))find("run_"),
                  *(int *)find("arity_"), module->gpu};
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
    Kernel kernel;
    NodeParameters given = {function, {blocks_x, blocks_y, blocks_z}, {threads_x, threads_y, threads_z},
                            shared, parameters, extra};
    if (int error = read_kernel(given, &kernel)) return error;
    return stand_in.launches++, enqueue_kernel(kernel);
}

int cuGraphCreate(Graph **graph, unsigned flags) {
    IN_CONTEXT;
    REQUIRE(flags == 0, INVALID_VALUE);
    return graphs.insert(*graph = new Graph), stand_in.graphs++, SUCCESS;
}

int cuGraphAddKernelNode_v2(Node **node, Graph *graph, Node **dependencies, size_t count,
                            const NodeParameters *given) {
    IN_CONTEXT;
    REQUIRE(graphs.count(graph), INVALID_VALUE);
    Node added = {{}, {dependencies, dependencies + count}};
    for (Node *each : added.dependencies)
        REQUIRE(std::count(graph->nodes.begin(), graph->nodes.end(), each), INVALID_VALUE);
    if (int error = read_kernel(*given, &added.kernel)) return error;
    graph->nodes.push_back(*node = new Node(added));
    return nodes.insert(*node), SUCCESS;
}

// The last node runs as early as it may, so that a missing dependency shows.
int cuGraphInstantiateWithFlags(Instance **instance, Graph *graph, unsigned long long flags) {
    IN_CONTEXT;
    REQUIRE(graphs.count(graph) && flags == 0, INVALID_VALUE);
    instances.insert(*instance = new Instance);
    for (size_t n = graph->nodes.size(); n--;) add_after_dependencies(graph->nodes[n], *instance);
    return stand_in.instances++, stand_in.instantiations++, SUCCESS;
}

int cuGraphExecKernelNodeSetParams_v2(Instance *instance, Node *node, const NodeParameters *given) {
    IN_CONTEXT;
    REQUIRE(instances.count(instance) && instance->kernels.count(node) && nodes.count(node), INVALID_VALUE);
    return stand_in.node_updates++, read_kernel(*given, &instance->kernels[node]);
}

// Neither a later update nor destroying the instance affects this launch.
int cuGraphLaunch(Instance *instance, void *stream) {
    ON_STREAM;
    REQUIRE(instances.count(instance), INVALID_VALUE);
    for (Node *node : instance->order) enqueue_kernel(instance->kernels[node]);
    return stand_in.replays++, stand_in.replayed_kernels += instance->order.size(), SUCCESS;
}

int cuGraphExecDestroy(Instance *instance) {
    CALL;
    REQUIRE(instances.erase(instance), stand_in.sticky_error = INVALID_VALUE);
    delete instance;
    return stand_in.instances--, SUCCESS;
}

int cuGraphDestroy(Graph *graph) {
    CALL;
    REQUIRE(graphs.erase(graph), stand_in.sticky_error = INVALID_VALUE);
    for (Node *node : graph->nodes) nodes.erase(node), delete node;
    delete graph;
    return stand_in.graphs--, SUCCESS;
}
}
