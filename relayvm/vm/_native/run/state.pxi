# A machine, and the state of one call on it.

cdef enum:
    MAX_THREADS = 1024
    # Fuel is roughly cycles. The clock is read only when it runs out.
    FULL_TANK = 1 << 20
    PAUSE_MILLISECONDS = 50


ctypedef int (*ShouldStop)(void*) noexcept nogil


cdef struct Machine:
    Executable* exe
    int64_t threads
    int64_t memory_limit
    double timeout  # 0 for none.
    Pool* pool  # Started by the first kernel that is worth it.
    int64_t pool_claim
    GpuProgram gpu
    int64_t result_device


cdef enum Step:
    NEXT  # Go on to the following instruction.
    JUMPED  # Go on from the run's pc and registers.
    PAUSED  # The host may look for signals, and then resume.
    STOPPED  # Where the stepper asked.
    FINISHED
    FAILED


cdef struct Place:
    int64_t position  # Of any word of an instruction.
    const char* source


cdef struct Frame:  # A caller that is waiting.
    int64_t* pc
    int32_t register_count
    int32_t destination


cdef struct Tally:  # A profile's totals for one site, which is one row of the table of launches.
    int64_t calls
    double seconds
    double flops
    int64_t threads  # The maximum over the calls.
    double work  # The time that one thread would take, if more had divided it evenly.
    double span  # And the time with a thread for each task.


cdef struct Event:
    int64_t site
    double start  # Since the recording began.
    double seconds
    double flops


cdef struct Recording:
    double start
    double launch_start
    Tally* tallies  # One for each site.
    Event* events  # A loop may launch without end, so only the first are kept.
    int64_t event_count
    int64_t event_capacity


cdef struct Run:
    Executable* exe
    Machine* machine
    Heap* heap
    RelayvmError* error
    int64_t* pc  # Just past the instruction that is running.
    Value* registers  # The newest frame's, at the top of `stack`.
    int64_t register_count
    int64_t depth  # How many callers wait in `frames`.
    int64_t fuel
    double deadline
    double next_pause
    pthread_t thread  # That runs the bytecode.
    uint64_t hosts_floats
    ShouldStop should_stop  # The host's, or NULL. It is asked at each pause, and takes `host`.
    void* host
    int64_t is_stopping  # Set for all of a kernel's threads to see.
    Buffer stack
    Buffer frames
    Buffer words  # Room for the bits of any one instruction's operands.
    Buffer scratch
    Buffer sightings  # Of named sizes among the arguments.
    int64_t* report  # On the GPU, where its kernels leave faults and scalars.
    bint may_have_fault  # Whether a kernel that can fail has run since `report` was read.
    Cell* cells
    Value result
    Recording* recording  # NULL unless the run is profiled.
    bint is_stepped
    bint has_taken_state  # From its holder, so a failure now loses it.
    int64_t tasks_done  # Of a long kernel that is running in slices.
    int64_t short_work  # Cycles of the kernels that were too short to wake the pool for.
    int64_t short_work_at_probe  # Its value at the last latency probe.
    int64_t min_share  # The work below which a thread gets no share of such a kernel.
    int64_t* went_forward  # The last large kernel's place, unless it ran backward.
    bint is_running  # If not, a failure belongs to the arguments or the results.
    Place failure
    int64_t failure_depth
