/* Keeps a running total of rows in a state, and then loses it. */
#include <stdio.h>

#include "relayvm.h"

static void step(RelayvmState *state, DLTensor rows, int64_t place) {
    int64_t shape[] = {1, 1};
    DLTensor inputs[] = {rows, {&place, {kDLCPU, 0}, 2, {kDLInt, 64, 1}, shape, NULL, 0}};
    DLManagedTensorVersioned *outputs[2];
    RelayvmError error;
    if (relayvm_run_state(state, "main", inputs, 2, outputs, 2, &error) != RELAYVM_OK) {
        printf("error %d: %.18s\n", error.status, error.message);
        return;
    }
    printf("%g %d\n", *(float *)outputs[0]->dl_tensor.data,
           (int)*(int64_t *)outputs[1]->dl_tensor.data);
    for (int i = 0; i < 2; i++) outputs[i]->deleter(outputs[i]);
}

int main(int argc, char **argv) {
    RelayvmError error;
    RelayvmExecutable *executable;
    RelayvmMachine *machine;
    RelayvmState *state;
    float row[] = {1, 2, 3, 4};
    int64_t counts[] = {0, 0}, shape[] = {1, 4}, narrow[] = {2, 2}, length = 2;
    DLTensor rows = {row, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape, NULL, 0}, misfit = rows;
    DLTensor firsts[] = {rows, {counts, {kDLCPU, 0}, 1, {kDLInt, 64, 1}, &length, NULL, 0}};
    misfit.shape = narrow;
    if (argc != 2 || relayvm_load_file(argv[1], 1, &executable, &error) != RELAYVM_OK ||
        relayvm_create_machine(executable, NULL, &machine, &error) != RELAYVM_OK ||
        relayvm_create_state(machine, firsts, 1, &state, &error) != RELAYVM_INPUT_ERROR ||
        relayvm_create_state(machine, firsts, 2, &state, &error) != RELAYVM_OK)
        return 1;

    row[0] = 11;
    step(state, rows, 0);
    step(state, misfit, 0);
    step(state, rows, 0);
    step(state, rows, 7);
    step(state, rows, 0);
    relayvm_free_state(state);
    relayvm_free_machine(machine);
    relayvm_free_executable(executable);
    relayvm_trim();
    return (int)counts[0];
}
