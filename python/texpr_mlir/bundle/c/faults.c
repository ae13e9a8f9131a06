/* ---- Bad indices. A kernel stores `(line * files + file) * FAULT_COLUMNS + column` in a word of host memory that the
 * GPU can write. */
#include <stdlib.h>

enum { FAULT_COLUMNS = 4096 };

/* The simulator knows it by its label, and reports a word that the application never read. */
typedef struct {
  uint32_t word;
  char label[508];
} FaultRecord;

/* One for each context. The driver frees the record with its context, whose id then never comes again. */
struct Fault {
  unsigned long long context;
  FaultRecord *record;
  void *on_device;
  const Fault *next;
};

static const Fault *faults; /* Under the lock. */
static __thread const Fault *latest_fault;

static texpr_status map_record(const Call *call, Fault *fault) {
  void *memory;
  DevicePointer address;
  DRIVE(cuMemHostAlloc, (&memory, sizeof(FaultRecord), HOST_MEMORY_MAPPED));
  DRIVE(cuMemHostGetDevicePointer_v2, (&address, memory, 0));
  fault->record = (FaultRecord *)memory;
  fault->record->word = 0;
  fault->on_device = (void *)(uintptr_t)address;
  snprintf(fault->record->label, sizeof fault->record->label, "texpr fault in %.480s", call->image->fault_file);
  return TEXPR_OK;
}

static texpr_status add_fault(const Call *call, unsigned long long context) {
  Fault fault = {context, NULL, NULL, faults}, *kept;
  int mode = CAPTURE_RELAXED; /* In any other, to allocate would spoil a capture that is under way. */
  DRIVE(cuThreadExchangeStreamCaptureMode, (&mode));
  texpr_status status = map_record(call, &fault);
  driver.cuThreadExchangeStreamCaptureMode(&mode);
  TRY(status);
  if (!(kept = (Fault *)malloc(sizeof fault))) return fail(TEXPR_OUT_OF_MEMORY, call->program->name, "out of memory");
  *kept = fault;
  faults = latest_fault = kept;
  return TEXPR_OK;
}

/* Finds the code and the fault word of this thread's current context. */
static texpr_status enter_context(Call *call) {
  texpr_status status = TEXPR_OK;
  unsigned long long context;
  TRY(select_image(call));
  if (!call->image->fault_file) return TEXPR_OK;
  DRIVE(cuCtxGetId, (NULL, &context));
  if (!latest_fault || latest_fault->context != context) {
    pthread_mutex_lock(&lock);
    for (latest_fault = faults; latest_fault && latest_fault->context != context;) latest_fault = latest_fault->next;
    if (!latest_fault) status = add_fault(call, context);
    pthread_mutex_unlock(&lock);
  }
  call->fault = latest_fault;
  return status;
}

/* Of several threads, only one gets the word. */
static texpr_status take_fault(const Call *call) {
  uint32_t word = call->fault ? __atomic_exchange_n(&call->fault->record->word, 0, __ATOMIC_RELAXED) : 0;
  if (!word) return TEXPR_OK;
  const char *name = call->image->fault_file;
  unsigned files = 1, line = word / FAULT_COLUMNS;
  for (const char *at = name; *at; at++) files += *at == '/';
  for (unsigned skipped = 0; skipped < line % files; skipped++) name += strcspn(name, "/") + 1;
  message[0] = 0;
  append("%.*s:%u:%u: error: an index is out of bounds", (int)strcspn(name, "/"), name, line / files,
         (unsigned)(word % FAULT_COLUMNS));
  return TEXPR_INDEX_FAULT;
}

/* A capture would end up without this call's kernels, so there the fault waits for a later call. */
static texpr_status refuse_after_fault(const Call *call) {
  int capture;
  if (!call->fault || !__atomic_load_n(&call->fault->record->word, __ATOMIC_RELAXED)) return TEXPR_OK;
  DRIVE(cuStreamIsCapturing, (call->stream, &capture));
  if (capture != NOT_CAPTURING || take_fault(call) == TEXPR_OK) return TEXPR_OK;
  append("\nnote: an earlier call of `%s` caused this; nothing was launched now", call->program->name);
  return TEXPR_INDEX_FAULT;
}

/* Waiting would end the capture in an error. */
static texpr_status check_not_capturing(const Call *call, Stream stream) {
  int capture;
  DRIVE(cuStreamIsCapturing, (stream, &capture));
  if (capture == NOT_CAPTURING) return TEXPR_OK;
  return fail(TEXPR_INVALID_ARGUMENT, call->program->name, "cannot wait for a stream that is being captured");
}

static texpr_status stub_poll(Call *call) {
  TRY(enter_context(call));
  return take_fault(call);
}

static texpr_status stub_fault(Call *call, Stream stream) {
  TRY(enter_context(call));
  TRY(check_not_capturing(call, stream));
  DRIVE(cuStreamSynchronize, (stream));
  return take_fault(call);
}
