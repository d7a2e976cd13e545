/* Passes NULL for each pointer in turn. It fails at the first call that accepts one. */
#include <assert.h>
#include <stdio.h>

#include "relayvm.h"

#define REFUSED(call) assert((call) == RELAYVM_INPUT_ERROR)

int main(int count, char **words) {
    RelayvmExecutable *exe;
    RelayvmMachine *machine;
    RelayvmState *state;
    RelayvmError error;
    RelayvmEntry entry;
    RelayvmPort port;
    DLManagedTensorVersioned *outputs[2];
    DLTensor tensors[2] = {{0}};
    const char *path = words[count - 1];

    assert(relayvm_load_file("missing.rvm", 1, &exe, &error) == RELAYVM_SYSTEM_ERROR);
    puts(error.message);
    REFUSED(relayvm_load_file(NULL, 1, &exe, &error));
    REFUSED(relayvm_load_mapped(path, 1, NULL, NULL));
    REFUSED(relayvm_load_bytes(NULL, 99, 1, &exe, NULL));
    assert(relayvm_load_file(path, 1, &exe, NULL) == RELAYVM_OK);

    assert(!relayvm_get_entry(NULL, 0, &entry) && !relayvm_get_entry(exe, 0, NULL));
    assert(!relayvm_get_input(NULL, "main", 0, &port) && !relayvm_get_input(exe, NULL, 0, &port));
    assert(!relayvm_get_output(exe, "main", 0, NULL) && !relayvm_size_name(NULL, -2));
    REFUSED(relayvm_create_machine(NULL, NULL, &machine, NULL));
    REFUSED(relayvm_create_machine(exe, NULL, NULL, NULL));
    assert(relayvm_create_machine(exe, NULL, &machine, NULL) == RELAYVM_OK);

    REFUSED(relayvm_run(NULL, "main", tensors, 1, outputs, 2, NULL));
    REFUSED(relayvm_run(machine, NULL, tensors, 1, outputs, 2, NULL));
    REFUSED(relayvm_run(machine, "main", tensors, 1, NULL, 2, NULL));
    REFUSED(relayvm_run(machine, "main", NULL, 1, outputs, 2, &error));
    puts(error.message);
    int64_t shape[] = {1, 256};
    tensors[0] = (DLTensor){NULL, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, NULL, NULL, 0};
    REFUSED(relayvm_run(machine, "main", tensors, 1, outputs, 2, NULL));
    tensors[0].shape = shape;
    REFUSED(relayvm_run(machine, "main", tensors, 1, outputs, 2, NULL));
    REFUSED(relayvm_run_into(machine, "main", tensors, 1, NULL, 2, NULL));
    REFUSED(relayvm_create_state(NULL, NULL, 0, &state, NULL));
    REFUSED(relayvm_run_state(NULL, "main", NULL, 0, NULL, 0, NULL));

    relayvm_free_machine(machine);
    relayvm_free_executable(exe);
    relayvm_free_executable(NULL);
    return 0;
}
