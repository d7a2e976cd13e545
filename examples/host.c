/* Runs a compiled model without Python: lists its signature, then calls it from four threads at
 * once, each at a size of its own. The model's inputs and outputs must be float32.
 *
 *     cc examples/host.c -o host -pthread $(relayvm config --cflags --libs)
 *     ./host model.rvm
 */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "relayvm.h"

enum { THREADS = 4, CALLS = 20, MAX_PORTS = 16, MAX_AXES = 8 };

typedef struct {
    RelayvmExecutable *executable;
    RelayvmMachine *machine;
    int inputs, outputs;
} Model;

typedef struct {
    const Model *model;
    int64_t size; /* For every axis that the model leaves open. */
    double squares[MAX_PORTS];
    RelayvmError error;
} Request;

static void give_up(const char *reason) {
    fprintf(stderr, "%s\n", reason);
    exit(1);
}

static int64_t count_elements(const DLTensor *tensor) {
    int64_t count = 1;
    for (int axis = 0; axis < tensor->ndim; axis++) count *= tensor->shape[axis];
    return count;
}

static void show_port(const Model *model, const char *role, int index, const RelayvmPort *port) {
    if (index == MAX_PORTS || port->rank > MAX_AXES) give_up("the model is too wide for this");
    if (port->dtype.code != kDLFloat || port->dtype.bits != 32) give_up("a port is not float32");
    printf("%s %s", role, port->name);
    for (int axis = 0; axis < port->rank; axis++) {
        const char *name = relayvm_size_name(model->executable, port->shape[axis]);
        if (port->shape[axis] >= 0)
            printf("[%lld]", (long long)port->shape[axis]);
        else
            printf("[%s]", name ? name : "?");
    }
    printf("\n");
}

/* Fills an input with 0, 0.125, ... 0.875, over and over. */
static DLTensor make_input(const Request *request, int index, int64_t *shape) {
    RelayvmPort port;
    relayvm_get_input(request->model->executable, "main", index, &port);
    for (int axis = 0; axis < port.rank; axis++)
        shape[axis] = port.shape[axis] < 0 ? request->size : port.shape[axis];
    DLTensor input = {.device = {kDLCPU, 0}, .ndim = port.rank, .dtype = port.dtype, .shape = shape};
    int64_t count = count_elements(&input);
    float *numbers = input.data = calloc(count + 1, sizeof(float));
    if (!numbers) give_up("out of memory");
    for (int64_t i = 0; i < count; i++) numbers[i] = i % 8 / 8.0f;
    return input;
}

static double sum_of_squares(const DLTensor *tensor) {
    const float *numbers = tensor->data; /* A result is dense. */
    double sum = 0;
    for (int64_t i = count_elements(tensor); i--;) sum += (double)numbers[i] * numbers[i];
    return sum;
}

static void *serve(void *argument) {
    Request *request = argument;
    const Model *model = request->model;
    int64_t shapes[MAX_PORTS][MAX_AXES];
    DLTensor inputs[MAX_PORTS];
    DLManagedTensorVersioned *outputs[MAX_PORTS];

    for (int i = 0; i < model->inputs; i++) inputs[i] = make_input(request, i, shapes[i]);
    for (int call = 0; call < CALLS; call++) {
        if (relayvm_run(model->machine, "main", inputs, model->inputs, outputs, model->outputs,
                        &request->error) != RELAYVM_OK)
            break;
        for (int i = 0; i < model->outputs; i++) {
            request->squares[i] = sum_of_squares(&outputs[i]->dl_tensor);
            outputs[i]->deleter(outputs[i]);
        }
    }
    for (int i = 0; i < model->inputs; i++) free(inputs[i].data);
    return NULL;
}

int main(int argc, char **argv) {
    Model model = {0};
    RelayvmError error;
    RelayvmPort port;
    RelayvmOptions options = {.threads = 2, .memory_limit = 1 << 30, .timeout = 60};
    if (argc != 2) give_up("usage: host MODEL.rvm");
    if (relayvm_load_file(argv[1], 1, &model.executable, &error) != RELAYVM_OK ||
        relayvm_create_machine(model.executable, &options, &model.machine, &error) != RELAYVM_OK)
        give_up(error.message);

    while (relayvm_get_input(model.executable, "main", model.inputs, &port))
        show_port(&model, "input", model.inputs++, &port);
    while (relayvm_get_output(model.executable, "main", model.outputs, &port))
        show_port(&model, "output", model.outputs++, &port);

    pthread_t threads[THREADS];
    Request requests[THREADS];
    for (int t = 0; t < THREADS; t++) {
        requests[t] = (Request){.model = &model, .size = 1 << 2 * t};
        if (pthread_create(&threads[t], NULL, serve, &requests[t])) give_up("no more threads");
    }
    int failures = 0;
    for (int t = 0; t < THREADS; t++) {
        pthread_join(threads[t], NULL);
        printf("size %lld:", (long long)requests[t].size);
        if (requests[t].error.status != RELAYVM_OK) {
            printf(" %s", requests[t].error.message);
            failures++;
        } else {
            for (int i = 0; i < model.outputs; i++) printf(" %.7g", requests[t].squares[i]);
        }
        printf("\n");
    }

    relayvm_free_machine(model.machine);
    relayvm_free_executable(model.executable);
    relayvm_trim();
    return failures != 0;
}
