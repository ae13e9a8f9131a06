/* ---- Shapes that depend on data: run a stage, read back the size that it found, and allocate what has that size. */

typedef struct {
  int result_count;       /* They follow the parameters among the arguments, and then come `stage` and `found`. */
  int stage_size;         /* Where `stage` is among the sizes. Those that stages find follow it. */
  const int *shaped_from; /* For each argument, the stage before which it is allocated. -1 if it never is. */
} Stages;

typedef struct {
  const Stages *stages;
  const texpr_allocator *allocator;
  void **out;      /* A place for each tensor that is written, the caller's first. */
  void *workspace; /* As it was allocated. */
  int has_queued;  /* Whether a kernel may still use any of these. */
} Memory;

static texpr_status allocate(const Call *call, const Memory *memory, int64_t bytes, const char *name, void **pointer) {
  *pointer = memory->allocator->alloc(memory->allocator->context, (size_t)greatest(bytes, 1));
  if (*pointer) return TEXPR_OK;
  return with_sizes(call, fail(TEXPR_OUT_OF_MEMORY, call->program->place, "cannot allocate %lld bytes for %s",
                               (long long)bytes, name));
}

static void release(const Memory *memory, void **pointer) {
  if (*pointer) memory->allocator->free(memory->allocator->context, *pointer);
  *pointer = NULL;
}

/* Tests the pointers that there are before this stage, as if the other tensors were empty. */
static texpr_status check_allocated(Call *call, const Stages *stages, int stage) {
  for (int i = 0; i < call->program->argument_count; i++)
    if (stages->shaped_from[i] > stage) call->tensor_bytes[i] = 0;
  return check_pointers(call);
}

static texpr_status run_stage(Call *call, Memory *memory, const int64_t *shapes, int stage) {
  const Program *program = call->program;
  const Stages *stages = memory->stages;
  const Argument *found = &program->arguments[program->parameter_count + stages->result_count + 1];
  int next_size = stages->stage_size + 1 + stage;
  call->sizes[stages->stage_size] = stage;
  TRY(measure(call, shapes));
  for (int i = 0; i < program->argument_count; i++) {
    const Argument *tensor = &program->arguments[i];
    if (stages->shaped_from[i] == stage)
      TRY(allocate(call, memory, call->tensor_bytes[i], tensor->name, &memory->out[tensor->slot]));
  }
  if (call->workspace_bytes) {
    int64_t bytes = checked_add(call->workspace_bytes, WORKSPACE_ALIGNMENT - 1, &call->overflow);
    if (call->overflow) return refuse_overflow(call, "the size of the workspace");
    TRY(allocate(call, memory, bytes, "the workspace", &memory->workspace));
    call->workspace = (char *)memory->workspace + (0 - (uintptr_t)memory->workspace) % WORKSPACE_ALIGNMENT;
  }
  TRY(check_allocated(call, stages, stage));
  memory->has_queued = 1;
  TRY(call->image->run(call));
  if (next_size < program->size_count) {
    DevicePointer address = (DevicePointer)(uintptr_t)memory->out[found->slot];
    DRIVE(cuMemcpyDtoHAsync_v2, (&call->sizes[next_size], address, sizeof(int64_t), call->stream));
  }
  DRIVE(cuStreamSynchronize, (call->stream));
  memory->has_queued = 0;
  release(memory, &memory->workspace);
  return TEXPR_OK;
}

/* Whatever can be refused before anything is allocated. */
static texpr_status check_call(Call *call, const Memory *memory, const int64_t *shapes, void *const *out,
                               const int64_t *out_shapes) {
  const Program *program = call->program;
  const Argument *results = &program->arguments[program->parameter_count];
  const Argument *stage = results + memory->stages->result_count;
  if (!memory->allocator || !memory->allocator->alloc || !memory->allocator->free) return refuse_null(call, "allocator");
  if (!out && stage[1].slot) return refuse_null(call, "out");
  if (!out_shapes && stage->first > results->first) return refuse_null(call, "out_shapes");
  for (int i = 0; i < stage[1].slot - memory->stages->result_count; i++) memory->out[i] = out[i];
  TRY(measure(call, shapes));
  call->workspace_bytes = 0;
  TRY(check_allocated(call, memory->stages, -1));
  TRY(enter_context(call));
  TRY(check_not_capturing(call, call->stream));
  return refuse_after_fault(call);
}

static texpr_status stub_launch_with(Call *call, Memory *memory, const int64_t *shapes, void *const *in, void **out,
                                     int64_t *out_shapes, void *stream) {
  const Program *program = call->program;
  const Stages *stages = memory->stages;
  int end = program->parameter_count + stages->result_count;
  call->in = in;
  call->out = memory->out;
  call->stream = (Stream)stream;
  texpr_status status = check_call(call, memory, shapes, out, out_shapes);
  for (int stage = 0; status == TEXPR_OK && stage < program->size_count - stages->stage_size; stage++)
    status = run_stage(call, memory, shapes, stage);
  if (memory->has_queued) driver.cuStreamSynchronize(call->stream); /* The first error is the one to report. */
  release(memory, &memory->workspace);
  for (int i = program->parameter_count; i < program->argument_count; i++) {
    if (stages->shaped_from[i] < 0) continue;
    int slot = program->arguments[i].slot;
    if (i >= end || status != TEXPR_OK) release(memory, &memory->out[slot]);
    if (i < end && out) out[slot] = memory->out[slot];
  }
  TRY(status);
  return copy_extents(call, program->parameter_extent_count, program->arguments[end].first, out_shapes, "out_shapes");
}
