/* relayvm for C hosts: load a saved executable and run it on DLPack tensors. Link with -lrelayvm.
 *
 * A function that takes a RelayvmError returns RELAYVM_OK, or else fills the error in and returns
 * its status. The error may be NULL, and a NULL for anything that is needed is an input error.
 * Executables and machines may be used from many threads at once. A run rounds to nearest and keeps
 * subnormals whatever the calling thread has set, and leaves that as it was.
 */
#ifndef RELAYVM_H
#define RELAYVM_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The part of DLPack 1's ABI that is used here. To use dlpack.h as well, include it first. */
#ifndef DLPACK_DLPACK_H_
enum { kDLCPU = 1, kDLCUDA = 2, kDLCUDAHost = 3 };
enum { kDLInt = 0, kDLUInt = 1, kDLFloat = 2, kDLBfloat = 4, kDLBool = 6, kDLFloat8_e4m3fn = 10 };
typedef struct { uint32_t major, minor; } DLPackVersion;
typedef struct { int32_t device_type, device_id; } DLDevice;
typedef struct { uint8_t code, bits; uint16_t lanes; } DLDataType;

typedef struct {
    void *data;
    DLDevice device;
    int32_t ndim;
    DLDataType dtype;
    int64_t *shape;
    int64_t *strides; /* In elements. An input may give NULL for dense row-major data. */
    uint64_t byte_offset;
} DLTensor;

typedef struct DLManagedTensorVersioned {
    DLPackVersion version;
    void *manager_ctx;
    void (*deleter)(struct DLManagedTensorVersioned *self);
    uint64_t flags;
    DLTensor dl_tensor;
} DLManagedTensorVersioned;
#endif

typedef enum {
    RELAYVM_OK = 0,
    RELAYVM_SYSTEM_ERROR = 1,   /* A file cannot be read or mapped. See system_code. */
    RELAYVM_FORMAT_ERROR = 2,   /* An image is damaged, too new, or for another processor. */
    RELAYVM_INPUT_ERROR = 3,    /* An argument does not fit. */
    RELAYVM_EXECUTION_ERROR = 4 /* A run failed. The machine stays usable. */
} RelayvmStatus;

typedef struct {
    RelayvmStatus status;
    int system_code;    /* The errno of a system error, or ENOMEM if a run was refused memory. */
    char message[2048]; /* UTF-8. */
} RelayvmError;

typedef struct RelayvmExecutable RelayvmExecutable;
typedef struct RelayvmMachine RelayvmMachine;
typedef struct RelayvmState RelayvmState;

/* Loading. With verify = 0, the checksum of the constants is skipped. The file or the bytes are
 * copied, so nothing done to them later matters. Free an executable after its machines. */
RelayvmStatus relayvm_load_file(const char *path, int verify, RelayvmExecutable **executable,
                                RelayvmError *error);
RelayvmStatus relayvm_load_bytes(const void *bytes, int64_t size, int verify,
                                 RelayvmExecutable **executable, RelayvmError *error);
void relayvm_free_executable(RelayvmExecutable *executable);

/* Uses the file's own pages, which all processes that map it share. While it is loaded, the file may
 * be renamed over or deleted, but writing to it changes the answers or kills the process. */
RelayvmStatus relayvm_load_mapped(const char *path, int verify, RelayvmExecutable **executable,
                                  RelayvmError *error);

/* Signatures. What these return lives as long as the executable. */
typedef struct {
    const char *name;
    int64_t inputs;
    int64_t outputs;
} RelayvmEntry;

typedef struct {
    const char *name;
    int is_tensor; /* If not, the rest is zero, and relayvm_run refuses the entry. */
    DLDataType dtype;
    int64_t rank;
    const int64_t *shape; /* A negative size varies. */
} RelayvmPort;

/* Each returns 1, or 0 when there is no such entry, input or output. */
int relayvm_get_entry(RelayvmExecutable *executable, int64_t index, RelayvmEntry *entry);
int relayvm_get_input(RelayvmExecutable *executable, const char *entry, int64_t index,
                      RelayvmPort *port);
int relayvm_get_output(RelayvmExecutable *executable, const char *entry, int64_t index,
                       RelayvmPort *port);

/* The name of a size from a port's shape, or NULL if it has none. */
const char *relayvm_size_name(RelayvmExecutable *executable, int64_t size);

/* Running. Zero means the default: all allowed processors, and no limits. */
typedef struct {
    int64_t threads;
    int64_t memory_limit; /* Bytes for each run. */
    double timeout;       /* Seconds for each run. */
} RelayvmOptions;

/* options may be NULL. */
RelayvmStatus relayvm_create_machine(RelayvmExecutable *executable, const RelayvmOptions *options,
                                     RelayvmMachine **machine, RelayvmError *error);
void relayvm_free_machine(RelayvmMachine *machine);

/* From now on, a GPU's kernels that have run in the same order before are replayed as a CUDA graph.
 * No run of the machine may be in progress. This does nothing to a machine without a GPU. */
RelayvmStatus relayvm_use_cuda_graphs(RelayvmMachine *machine, RelayvmError *error);

/* Inputs are only read, and only during the call. Each output owns its memory and outlives machine
 * and executable: free it with output->deleter(output). After a failure, all outputs are NULL. */
RelayvmStatus relayvm_run(RelayvmMachine *machine, const char *entry, const DLTensor *inputs,
                          int64_t input_count, DLManagedTensorVersioned **outputs,
                          int64_t output_count, RelayvmError *error);

/* Runs, and copies the results into the caller's tensors. Each must be dense and row-major, have
 * its result's dtype and shape, and overlap no input or other output. A failure writes to none. */
RelayvmStatus relayvm_run_into(RelayvmMachine *machine, const char *entry, const DLTensor *inputs,
                               int64_t input_count, const DLTensor *outputs, int64_t output_count,
                               RelayvmError *error);

/* State. This calls the entry "initial_state", and holds its result. Free a state before its
 * machine, and not during a call. */
RelayvmStatus relayvm_create_state(RelayvmMachine *machine, const DLTensor *inputs,
                                   int64_t input_count, RelayvmState **state, RelayvmError *error);
void relayvm_free_state(RelayvmState *state);

/* Like relayvm_run, for an entry whose first input is the state, and whose first output is the next
 * one. Neither is among these inputs and outputs. An input error leaves the state as it was, and is
 * what a second call at the same time gets. After an execution error the state is lost. */
RelayvmStatus relayvm_run_state(RelayvmState *state, const char *entry, const DLTensor *inputs,
                                int64_t input_count, DLManagedTensorVersioned **outputs,
                                int64_t output_count, RelayvmError *error);

/* Cancelling. From now on, each run that this thread makes calls should_stop(context) on this thread,
 * as it starts and about every 50 ms, and ends with an execution error if that is not 0. A NULL
 * should_stop means never. Returns the thread's earlier interrupt. */
typedef struct {
    int (*should_stop)(void *context);
    void *context;
} RelayvmInterrupt;

RelayvmInterrupt relayvm_set_interrupt(RelayvmInterrupt interrupt);

/* Gives the memory that is kept for later runs back to the system. */
void relayvm_trim(void);

#ifdef __cplusplus
}
#endif

#endif
