// The threads of one block, as fibres that take turns on the calling thread.

#include <setjmp.h>
#include <ucontext.h>

#include <functional>

enum { THREADS = 256, RUNNING = 0, FINISHED = -1 };

struct Fibre {
    jmp_buf place;
    int state;  // Or how many threads it waits with.
    alignas(16) char stack[1 << 18];
};

static Fibre fibres[THREADS];
static jmp_buf scheduler;
static std::function<void()> thread_body;

struct Index { unsigned x; };
extern "C" {
Index threadIdx, blockIdx;

void stand_in_wait(int threads) {
    fibres[threadIdx.x].state = threads;
    if (!_setjmp(fibres[threadIdx.x].place)) _longjmp(scheduler, 1);
}
}

static void fibre_main() {
    for (;;) {
        stand_in_wait(FINISHED);
        thread_body();
    }
}

static void start_fibre(unsigned thread) {
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {fibres[thread].stack, 0, sizeof fibres[thread].stack};
    makecontext(&context, fibre_main, 0);
    threadIdx.x = thread;
    if (!_setjmp(scheduler)) setcontext(&context);
}

static void resume_fibre(unsigned thread) {
    threadIdx.x = thread;
    if (!_setjmp(scheduler)) _longjmp(fibres[thread].place, 1);
}

static bool release_if_all_wait(int first, int count) {
    for (int thread = first; thread < first + count; thread++)
        if (fibres[thread].state != count) return false;
    for (int thread = first; thread < first + count; thread++) fibres[thread].state = RUNNING;
    return true;
}

// False if some threads wait for others that never come. A warp runs as far as it can before the
// next one starts, and odd blocks go backwards, so that a missing barrier shows.
static bool run_block(unsigned block) {
    static bool is_started;
    for (unsigned thread = 0; thread < THREADS && !is_started; thread++) start_fibre(thread);
    is_started = true;
    blockIdx.x = block;
    unsigned mirror = block % 2 ? THREADS - 1 : 0;
    for (Fibre &fibre : fibres) fibre.state = RUNNING;
    do {
        for (unsigned warp = 0; warp < THREADS; warp += 32) do {
            for (unsigned thread = warp; thread < warp + 32; thread++)
                if (fibres[thread ^ mirror].state == RUNNING) resume_fibre(thread ^ mirror);
        } while (release_if_all_wait((warp ^ mirror) & ~31u, 32));
    } while (release_if_all_wait(0, THREADS));
    for (Fibre &fibre : fibres) is_started &= fibre.state == FINISHED;
    return is_started;
}
