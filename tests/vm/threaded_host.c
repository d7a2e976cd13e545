/* Does from several threads all that the header allows at once, for the model of test_threads.py.
 * It prints how many steps one shared state has taken, by the threads' count and by its own. */
#define _DEFAULT_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "relayvm.h"

#define REQUIRE(holds) ((holds) ? (void)0 : (printf("line %d fails\n", __LINE__), exit(1)))

enum { THREADS = 4, ROUNDS = 12, ROWS = 1 << 10, COLUMNS = 1 << 8, POINTS = 1 << 21 };

static const char *path;
static RelayvmMachine *shared;
static RelayvmState *counter;
static DLManagedTensorVersioned *passed_on;
static int steps;
static float table[POINTS];

static RelayvmMachine *open_machine(RelayvmExecutable **executable, double timeout) {
    RelayvmOptions options = {.threads = 3, .timeout = timeout};
    RelayvmMachine *machine;
    REQUIRE(relayvm_load_file(path, 1, executable, NULL) == RELAYVM_OK);
    REQUIRE(relayvm_create_machine(*executable, &options, &machine, NULL) == RELAYVM_OK);
    return machine;
}

/* Doubles the table's rows, in reverse order. From the row `bad` on, every index is out of range. */
static DLManagedTensorVersioned *reverse(RelayvmMachine *machine, int64_t bad, RelayvmError *error) {
    int64_t rows[ROWS], shape[] = {ROWS, COLUMNS};
    DLTensor inputs[] = {{table, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape, NULL, 0},
                         {rows, {kDLCPU, 0}, 1, {kDLInt, 64, 1}, shape, NULL, 0}};
    DLManagedTensorVersioned *result;
    for (int i = 0; i < ROWS; i++) rows[i] = i < bad ? ROWS - 1 - i : 7000 + i;
    relayvm_run(machine, "main", inputs, 2, &result, 1, error);
    return result;
}

static void check_and_free(DLManagedTensorVersioned *result) {
    REQUIRE(result);
    const float *found = result->dl_tensor.data;
    for (int i = 0; i < ROWS * COLUMNS; i += 17)
        REQUIRE(found[i] == 2 * table[(ROWS - 1 - i / COLUMNS) * COLUMNS + i % COLUMNS]);
    result->deleter(result);
}

static void stop_a_long_kernel(RelayvmMachine *machine, const char *reason) {
    int64_t shape[] = {POINTS, 1};
    DLTensor points = {table, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape, NULL, 0};
    DLManagedTensorVersioned *result;
    RelayvmError error;
    REQUIRE(relayvm_run(machine, "pairs", &points, 1, &result, 1, &error) != RELAYVM_OK);
    REQUIRE(strstr(error.message, reason));
}

static int is_asked_twice(void *questions) { return ++*(int *)questions > 1; }

/* The state's count after one more step, or 0 if another thread has it. */
static int64_t step(void) {
    DLManagedTensorVersioned *result;
    RelayvmError error;
    if (relayvm_run_state(counter, "step", NULL, 0, &result, 1, &error) != RELAYVM_OK) {
        REQUIRE(strstr(error.message, "in use"));
        return 0;
    }
    int64_t count = *(int64_t *)result->dl_tensor.data;
    result->deleter(result);
    __atomic_add_fetch(&steps, 1, __ATOMIC_RELAXED);
    return count;
}

static void *work(void *unused) {
    RelayvmExecutable *executable;
    RelayvmError error;
    for (int round = 0; round < ROUNDS; round++) {
        /* Most often it is another thread that frees a result. */
        DLManagedTensorVersioned *result = reverse(shared, ROWS, NULL);
        check_and_free(__atomic_exchange_n(&passed_on, result, __ATOMIC_ACQ_REL));
        REQUIRE(!reverse(shared, 500, &error) && strstr(error.message, "index 7500 "));
        for (int i = 0; i < 50; i++) step();

        RelayvmMachine *own = open_machine(&executable, 0);
        check_and_free(reverse(own, ROWS, NULL));
        usleep(2000); /* Its workers fall asleep. */
        for (int i = 0; i < 4; i++) check_and_free(reverse(own, ROWS, NULL));
        relayvm_free_machine(own);
        relayvm_free_executable(executable);
        if (round % 4 == 0) relayvm_trim();
    }

    RelayvmMachine *hurried = open_machine(&executable, 0.05);
    stop_a_long_kernel(hurried, "timeout");
    relayvm_free_machine(hurried);
    relayvm_free_executable(executable);

    int questions = 0;
    relayvm_set_interrupt((RelayvmInterrupt){is_asked_twice, &questions});
    stop_a_long_kernel(shared, "cancelled");
    return unused;
}

int main(int argc, char **argv) {
    RelayvmExecutable *executable;
    pthread_t threads[THREADS];
    REQUIRE(argc == 2);
    path = argv[1];
    for (int i = 0; i < POINTS; i++) table[i] = i;
    shared = open_machine(&executable, 0);
    REQUIRE(relayvm_create_state(shared, NULL, 0, &counter, NULL) == RELAYVM_OK);
    passed_on = reverse(shared, ROWS, NULL);

    for (int i = 0; i < THREADS; i++) REQUIRE(pthread_create(&threads[i], NULL, work, NULL) == 0);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    check_and_free(passed_on);
    int count = step();
    printf("%d\n%d\n", steps, count);

    relayvm_free_state(counter);
    relayvm_free_machine(shared);
    relayvm_free_executable(executable);
    return 0;
}
