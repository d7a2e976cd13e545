/* Lists a saved file's signature and runs its main, which takes a float32 vector. */
#include <stdio.h>

#include "relayvm.h"

static DLManagedTensorVersioned *run(RelayvmMachine *machine, const char *entry, DLTensor input) {
    RelayvmError error;
    DLManagedTensorVersioned *output;
    if (relayvm_run(machine, entry, &input, 1, &output, 1, &error) != RELAYVM_OK)
        printf("error %d: %s\n", error.status, error.message);
    return output;
}

static void show(DLManagedTensorVersioned *output) {
    const DLTensor *tensor = &output->dl_tensor;
    printf("result:");
    for (int64_t i = 0; i < tensor->shape[0]; i++)
        printf(" %g", ((float *)tensor->data)[i * tensor->strides[0]]);
    printf("\n");
    output->deleter(output);
}

static void run_into(RelayvmMachine *machine, DLTensor input, DLTensor buffer) {
    RelayvmError error;
    if (relayvm_run_into(machine, "main", &input, 1, &buffer, 1, &error) != RELAYVM_OK)
        printf("error %d: %s\n", error.status, error.message);
}

static void try_buffers(RelayvmMachine *machine, DLTensor dense, DLTensor strided) {
    float room[] = {-1, -1, -1, -1, -1};
    int64_t too_long = 4, every_other = 2;
    DLTensor buffer = dense;
    buffer.data = room;
    buffer.byte_offset = sizeof(float);
    DLTensor longer = buffer, integers = buffer, sparse = buffer, absent = buffer;
    longer.shape = &too_long;
    integers.dtype.code = kDLInt;
    sparse.strides = &every_other;
    absent.data = NULL;

    run_into(machine, dense, longer);
    run_into(machine, dense, integers);
    run_into(machine, dense, sparse);
    run_into(machine, dense, absent);
    run_into(machine, strided, dense);
    run_into(machine, absent, buffer);
    printf("room: %g %g %g %g %g\n", room[0], room[1], room[2], room[3], room[4]);
    run_into(machine, strided, buffer);
    printf("room: %g %g %g %g %g\n", room[0], room[1], room[2], room[3], room[4]);
}

int main(int argc, char **argv) {
    RelayvmError error;
    RelayvmExecutable *executable;
    RelayvmMachine *machine;
    RelayvmOptions options = {.threads = 2};
    if (argc != 2) return 2;
    if (relayvm_load_file(argv[1], 1, &executable, &error) != RELAYVM_OK ||
        relayvm_create_machine(executable, &options, &machine, &error) != RELAYVM_OK) {
        printf("error %d: %s\n", error.status, error.message);
        return 1;
    }

    RelayvmEntry entry;
    RelayvmPort port;
    for (int64_t e = 0; relayvm_get_entry(executable, e, &entry); e++) {
        for (int64_t i = 0; relayvm_get_input(executable, entry.name, i, &port); i++)
            printf("%s takes %s[%s]\n", entry.name, port.name,
                   relayvm_size_name(executable, port.shape[0]));
        for (int64_t i = 0; relayvm_get_output(executable, entry.name, i, &port); i++)
            printf("%s gives %s of %d bits\n", entry.name, port.name, port.dtype.bits);
    }

    float numbers[] = {1, 2, 3, 4, 5, 6};
    int64_t size = 3, stride = -2;
    DLTensor dense = {numbers, {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, &size, NULL, 0};
    DLTensor strided = dense, integers = dense;
    strided.strides = &stride;
    strided.byte_offset = 5 * sizeof(float);
    integers.dtype.code = kDLInt;

    if (run(machine, "other", dense) || run(machine, "main", integers)) return 1;
    show(run(machine, "main", strided));
    try_buffers(machine, dense, strided);
    DLManagedTensorVersioned *survivor = run(machine, "main", dense);
    relayvm_free_machine(machine);
    relayvm_free_executable(executable);
    show(survivor);
    relayvm_trim();
    return 0;
}
