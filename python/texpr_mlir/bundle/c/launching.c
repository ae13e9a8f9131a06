/* ---- Launching. */

static texpr_status stub_init(Call *call) {
  TRY(enter_context(call));
  /* The driver puts off copying a kernel to a context until something asks for it there. */
  for (int i = 0; i < call->image->kernel_count; i++) {
    Function function;
    DRIVE(cuKernelGetFunction, (&function, call->image->kernels[i].handle));
  }
  return TEXPR_OK;
}

OPTIONAL void *in_workspace(const Call *call, int64_t offset_bytes) {
  return (void *)((uintptr_t)call->workspace + (uintptr_t)offset_bytes);
}

/* C99 cannot ask for aligned storage, so this has room to spare. */
typedef struct {
  char bytes[TENSOR_MAP_BYTES + TENSOR_MAP_ALIGNMENT];
} TensorMapRoom;

OPTIONAL void *tensor_map_in(TensorMapRoom *room) {
  return room->bytes + (0 - (uintptr_t)room->bytes) % TENSOR_MAP_ALIGNMENT;
}

/* A tensor map takes strides below 2^40 bytes. */
OPTIONAL int is_aligned_stride(int64_t stride, int element_bytes, int bytes) {
  return stride < (INT64_C(1) << 40) / element_bytes && stride * element_bytes % bytes == 0;
}

/* Such a tensor takes the bytes from its first element to its last. In one that is written, each stride must step over
 * all that the shorter ones reach. */
OPTIONAL texpr_status take_strides(Call *call, int number, const int64_t *strides) {
  const Argument *tensor = &call->program->arguments[number];
  const int64_t *extents = call->extents + tensor->first;
  int64_t last = 0;
  if (!call->tensor_bytes[number]) return TEXPR_OK;
  for (int i = 0; i < tensor->count; i++)
    last = checked_add(last, checked_mul(extents[i] - 1, strides[i], &call->overflow), &call->overflow);
  call->tensor_bytes[number] = checked_mul(checked_add(last, 1, &call->overflow), tensor->element_bytes, &call->overflow);
  if (call->overflow) return refuse_overflow(call, "the span of a tensor");
  for (int i = 0; i < tensor->count && is_written(tensor); i++) {
    int64_t reached = 0;
    for (int j = 0; j < tensor->count; j++) reached += j != i && strides[j] <= strides[i] ? (extents[j] - 1) * strides[j] : 0;
    if (extents[i] > 1 && strides[i] <= reached)
      return with_sizes(call, fail(TEXPR_INVALID_ARGUMENT, tensor->place,
                                   "`%s` is updated in place, and its strides may make elements overlap", tensor->name));
  }
  return TEXPR_OK;
}

/* How an im2col load walks along one axis of an image. */
typedef struct {
  int64_t step, lower, upper;
} Traversal;

/* In bytes, of the axis before this one. */
OPTIONAL uint64_t stride_above(const int64_t *extents, int rank, int axis, int element_bytes) {
  return axis ? (uint64_t)extents[rank + axis - 1] * (uint64_t)element_bytes : 0;
}

/* The arrays go outermost first; the driver takes them innermost first. With `axes`, `box` is pixels and channels.
 * `extents` has those of the map, and then its strides in elements. */
OPTIONAL texpr_status encode_tensor_map(const Call *call, void *map, void *base, int type, int element_bytes, int rank,
                                        const int64_t *extents, const uint32_t *box, int swizzle,
                                        const Traversal *axes) {
  uint64_t inner_extents[TENSOR_MAP_MAX_RANK], strides_bytes[TENSOR_MAP_MAX_RANK];
  uint32_t inner_box[TENSOR_MAP_MAX_RANK], steps[TENSOR_MAP_MAX_RANK];
  int lower[TENSOR_MAP_MAX_RANK], upper[TENSOR_MAP_MAX_RANK];
  for (int i = 0; i < rank && i < TENSOR_MAP_MAX_RANK; i++) {
    inner_extents[i] = (uint64_t)extents[rank - 1 - i];
    strides_bytes[i] = stride_above(extents, rank, rank - 1 - i, element_bytes);
    steps[i] = 1;
    if (!axes) {
      inner_box[i] = box[rank - 1 - i];
    } else if (i > 0 && i < rank - 1) {
      steps[i] = (uint32_t)axes[rank - 2 - i].step;
      lower[i - 1] = (int)axes[rank - 2 - i].lower;
      upper[i - 1] = (int)axes[rank - 2 - i].upper;
    }
  }
  if (axes) {
    DRIVE(cuTensorMapEncodeIm2col, (map, type, (uint32_t)rank, base, inner_extents, strides_bytes, lower, upper, box[1],
                                    box[0], steps, INTERLEAVE_NONE, swizzle, L2_PROMOTION_128B, FILL_WITH_ZEROS));
    return TEXPR_OK;
  }
  DRIVE(cuTensorMapEncodeTiled, (map, type, (uint32_t)rank, base, inner_extents, strides_bytes, inner_box, steps,
                                 INTERLEAVE_NONE, swizzle, L2_PROMOTION_128B, FILL_WITH_ZEROS));
  return TEXPR_OK;
}

/* A map whose boxes can stop at any row of the `sliced` axis. That axis is only as long as the box, and starts that
 * many rows before the tensor. A further, outermost axis steps by the same rows. So the `n` rows from row `r` are the
 * box at `r + n` in the one and at `rows - n` in the other, and the rest of the box is outside the map. */
OPTIONAL texpr_status encode_sliced_map(const Call *call, void *map, void *base, int type, int element_bytes, int rank,
                                        const int64_t *extents, const uint32_t *box, int swizzle, int sliced) {
  uint64_t inner_extents[TENSOR_MAP_MAX_RANK], strides_bytes[TENSOR_MAP_MAX_RANK];
  const uint64_t row_bytes = stride_above(extents, rank, sliced + 1, element_bytes);
  uint32_t inner_box[TENSOR_MAP_MAX_RANK], steps[TENSOR_MAP_MAX_RANK];
  for (int i = 0; i < rank && i < TENSOR_MAP_MAX_RANK - 1; i++) {
    int axis = rank - 1 - i;
    inner_extents[i] = axis == sliced ? box[axis] : (uint64_t)extents[axis];
    strides_bytes[i] = stride_above(extents, rank, axis, element_bytes);
    inner_box[i] = box[axis];
    steps[i] = 1;
  }
  inner_extents[rank] = (uint64_t)extents[sliced] + 1;
  strides_bytes[rank - 1] = row_bytes;
  inner_box[rank] = steps[rank] = 1;
  DRIVE(cuTensorMapEncodeTiled,
        (map, type, (uint32_t)rank + 1, (void *)((uintptr_t)base - box[sliced] * row_bytes), inner_extents,
         strides_bytes, inner_box, steps, INTERLEAVE_NONE, swizzle, L2_PROMOTION_128B, FILL_WITH_ZEROS));
  return TEXPR_OK;
}

/* Elements are counted in doubles, which cannot overflow and are exact for any tensor that a GPU can hold. */
OPTIONAL double as_count(int64_t extent) { return extent < 0 ? 0 : (double)extent; }

OPTIONAL texpr_status check_alias(const Call *call, const char *place, double needed, double held) {
  if (needed <= held) return TEXPR_OK;
  return with_sizes(call, fail(TEXPR_INVALID_ARGUMENT, place, "this alias has %.0f elements, and its tensor has %.0f",
                               needed, held));
}

OPTIONAL texpr_status launch_kernel(Call *call, int number, int64_t blocks, int64_t threads,
                                    unsigned shared_bytes, void **arguments) {
  if (blocks > INT32_MAX)
    return with_sizes(call, fail(TEXPR_INVALID_ARGUMENT, call->program->place,
                                 "the sizes are too large: a kernel would need %lld blocks", (long long)blocks));
  if (call->rehearsal) {
    *call->rehearsal = (*call->rehearsal ^ (uint64_t)blocks << 24 ^ (uint64_t)number) * UINT64_C(0x100000001b3) + 1;
    return TEXPR_OK;
  }
  const KernelEntry *kernel = &call->image->kernels[number];
  const Function function = (Function)kernel->handle;
  /* The first of a call follows the caller's work, which may write what kernels take to be read-only. Before CUDA 12.3,
   * a graph cannot hold an overlap. */
  if (call->has_launched && kernel->starts_early && driver_version >= 12030) {
    LaunchAttribute early = {MAY_OVERLAP, 0, 1, {0}};
    LaunchConfig config = {{(unsigned)blocks, 1, 1}, {(unsigned)threads, 1, 1}, shared_bytes, call->stream, &early, 1};
    return check_driver(call, "cuLaunchKernel", driver.cuLaunchKernelEx(&config, function, arguments, NULL));
  }
  call->has_launched = 1;
  DRIVE(cuLaunchKernel,
        (function, (unsigned)blocks, 1, 1, (unsigned)threads, 1, 1, shared_bytes, call->stream, arguments, NULL));
  return TEXPR_OK;
}

static texpr_status prepare_call(Call *call, const int64_t *shapes, void *const *in, void *const *out, void *workspace,
                                 void *stream) {
  call->in = in;
  call->out = out;
  call->workspace = workspace;
  call->stream = (Stream)stream;
  TRY(measure(call, shapes));
  TRY(check_pointers(call));
  TRY(enter_context(call));
  return refuse_after_fault(call);
}
