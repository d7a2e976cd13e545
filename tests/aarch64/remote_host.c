/* A machine at the end of a pipe: remote_host FILE THREADS GUARDS MAPPED. machine.py is its client.
 *
 * All is in words of 64 bits. A tensor is its DLDataType, rank and shape, its size in bytes, and
 * then the bytes. A request is a kind, a state, a name, the numbers of inputs and outputs, and the
 * inputs. A reply is a status, and then a message, a state or the outputs. */
#define _DEFAULT_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "relayvm.h"

enum { RUN, CREATE_STATE, RUN_STATE };
enum { UNGUARDED, AT_START, AT_END };
enum { MAX_PORTS = 64, MAX_AXES = 16 };

int relayvm_set_guards(int64_t side); /* Only the tests' build of the library has this. */

static int64_t side, page;

static void get(void *place, int64_t size) {
    if (size && fread(place, size, 1, stdin) != 1) exit(0);
}

static int64_t get_word(void) {
    int64_t word;
    get(&word, sizeof word);
    return word;
}

static void put_word(int64_t word) { fwrite(&word, sizeof word, 1, stdout); }

static void put_bytes(const void *bytes, int64_t size) {
    put_word(size);
    fwrite(bytes, 1, size, stdout);
}

static int put_status(const RelayvmError *error) {
    put_word(error->status);
    if (error->status != RELAYVM_OK) put_bytes(error->message, strlen(error->message));
    return error->status == RELAYVM_OK;
}

/* The data cannot be written, and touches a page that cannot be read. It is never freed. */
static DLTensor get_tensor(int64_t *shape) {
    DLTensor tensor = {.device = {kDLCPU, 0}, .shape = shape};
    int64_t dtype = get_word();
    memcpy(&tensor.dtype, &dtype, sizeof tensor.dtype);
    if ((tensor.ndim = get_word()) > MAX_AXES) abort();
    get(shape, tensor.ndim * sizeof *shape);
    int64_t size = get_word(), room = (size + page - 1) / page * page;
    char *start = (char *)mmap(NULL, room + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANON, -1, 0) + page;
    tensor.data = side == AT_START ? start : start + room - size;
    mprotect(start, room, PROT_READ | PROT_WRITE);
    get(tensor.data, size);
    mprotect(start, room, PROT_READ);
    return tensor;
}

static void put_tensor(const DLTensor *tensor) {
    int64_t size = tensor->dtype.bits / 8;
    for (int axis = 0; axis < tensor->ndim; axis++) size *= tensor->shape[axis];
    put_bytes(tensor->shape, tensor->ndim * sizeof *tensor->shape);
    put_bytes(tensor->data, size);
}

static void answer(RelayvmMachine *machine) {
    char name[64];
    int64_t kind = get_word(), shapes[MAX_PORTS][MAX_AXES];
    RelayvmState *state = (RelayvmState *)get_word();
    get(name, sizeof name);
    int64_t takes = get_word(), gives = get_word();
    DLTensor inputs[MAX_PORTS];
    DLManagedTensorVersioned *outputs[MAX_PORTS];
    RelayvmError error;
    if (takes > MAX_PORTS || gives > MAX_PORTS) abort();
    for (int i = 0; i < takes; i++) inputs[i] = get_tensor(shapes[i]);

    if (kind == RUN) relayvm_run(machine, name, inputs, takes, outputs, gives, &error);
    if (kind == CREATE_STATE) relayvm_create_state(machine, inputs, takes, &state, &error);
    if (kind == RUN_STATE) relayvm_run_state(state, name, inputs, takes, outputs, gives, &error);
    if (!put_status(&error)) return;
    put_word((int64_t)state);
    for (int i = 0; i < gives; i++) {
        put_tensor(&outputs[i]->dl_tensor);
        outputs[i]->deleter(outputs[i]);
    }
}

int main(int argc, char **argv) {
    RelayvmExecutable *executable;
    RelayvmMachine *machine = NULL;
    RelayvmError error;
    if (argc != 5) abort();
    RelayvmOptions options = {.threads = atoi(argv[2]), .timeout = 600};
    side = atoi(argv[3]), page = sysconf(_SC_PAGESIZE);
    if (side != UNGUARDED && !relayvm_set_guards(side)) abort();
    if ((atoi(argv[4]) ? relayvm_load_mapped : relayvm_load_file)(argv[1], 1, &executable, &error) ==
        RELAYVM_OK)
        relayvm_create_machine(executable, &options, &machine, &error);
    put_status(&error);
    for (fflush(stdout); machine; fflush(stdout)) answer(machine);
}
