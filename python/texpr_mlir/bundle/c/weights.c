/* ---- Weights: a .safetensors file goes into one block of the caller's device memory.
 *
 * The file has the length of a header, the header in JSON, and then the data that its `data_offsets` point into. */
#include <errno.h>
#include <stdlib.h>

enum { MAX_HEADER_BYTES = 100000000, MAX_HEADER_DEPTH = 16, CHUNK_BYTES = 1 << 24 };

/* `type` and `shape` are spelt as in the header, without spaces. */
typedef struct {
  const char *name, *type, *shape;
  int argument;
  int64_t offset, bytes; /* In the block. */
} Weight;

typedef struct {
  const char *path;
  FILE *file;
  char *header, *chunk;
  uint64_t data_start, data_bytes;
} WeightsFile;

/* Each of these takes a place in the header, or null after a failure, and gives another. */

static const char *after_string(const char *at) {
  if (!at || *at++ != '"') return NULL;
  for (; *at != '"'; at++)
    if (!*at || (*at == '\\' && !*++at)) return NULL;
  return at + 1;
}

static const char *after_value(const char *at, int depth) {
  if (!at || depth > MAX_HEADER_DEPTH) return NULL;
  if (*at == '"') return after_string(at);
  if (*at != '{' && *at != '[') return *at && !strchr(",:]}", *at) ? at + strcspn(at, ",:]}") : NULL;
  const char close = *at == '{' ? '}' : ']';
  if (at[1] == close) return at + 2;
  do {
    at++;
    if (close == '}') at = (at = after_string(at)) && *at == ':' ? at + 1 : NULL;
    at = after_value(at, depth + 1);
  } while (at && *at == ',');
  return at && *at == close ? at + 1 : NULL;
}

/* The value that an object has under a key. The header is known to be well formed. */
static const char *member(const char *at, const char *key) {
  const size_t length = strlen(key);
  if (!at || *at != '{') return NULL;
  while (*at != '}' && *++at == '"') {
    const char *value = after_string(at) + 1;
    if ((size_t)(value - at) == length + 3 && !strncmp(at + 1, key, length)) return value;
    at = after_value(value, 0);
  }
  return NULL;
}

static int is_spelt(const char *value, const char *text) { return value && !strncmp(value, text, strlen(text)); }

static int length_of(const char *value) { return value ? (int)least(after_value(value, 0) - value, 100) : 0; }

static void drop_spaces(char *text) {
  char *to = text;
  for (const char *at = text; *at;) {
    const char *end = after_string(at);
    if (end)
      while (at < end) *to++ = *at++;
    else if (!strchr(" \t\r\n", *at++))
      *to++ = at[-1];
  }
  *to = 0;
}

static texpr_status refuse_reading(const WeightsFile *from) {
  const int is_short = from->file && feof(from->file);
  return fail(TEXPR_INVALID_ARGUMENT, from->path, "%s", is_short ? "the file is cut short" : strerror(errno));
}

static texpr_status read_header(WeightsFile *from) {
  unsigned char start[9];
  uint64_t length = 0;
  if (!(from->file = fopen(from->path, "rb")) || fread(start, sizeof start, 1, from->file) != 1) return refuse_reading(from);
  for (int i = 7; i >= 0; i--) length = length << 8 | start[i];
  if (start[8] != '{' || length < 2 || length > MAX_HEADER_BYTES)
    return fail(TEXPR_INVALID_ARGUMENT, from->path, "this is not a .safetensors file");
  from->header = (char *)calloc(length + 1, 1);
  from->chunk = (char *)malloc(CHUNK_BYTES);
  if (!from->header || !from->chunk) return fail(TEXPR_OUT_OF_MEMORY, from->path, "there is no memory to read it");
  if (fseek(from->file, 8, SEEK_SET) || fread(from->header, length, 1, from->file) != 1 || fseek(from->file, 0, SEEK_END))
    return refuse_reading(from);
  from->data_start = 8 + length;
  from->data_bytes = (uint64_t)ftell(from->file) - from->data_start;
  drop_spaces(from->header);
  const char *end = after_value(from->header, 0);
  if (!end || *end) return fail(TEXPR_INVALID_ARGUMENT, from->path, "its header is not valid JSON");
  const char *version = member(member(from->header, "__metadata__"), WEIGHTS_VERSION_KEY);
  if (version && !is_spelt(version, WEIGHTS_VERSION))
    return fail(TEXPR_INVALID_ARGUMENT, from->path, "it has format version %.*s, but this bundle reads %s",
                length_of(version), version, WEIGHTS_VERSION);
  return TEXPR_OK;
}

/* Checks its entry, and leaves the file at its data. */
static texpr_status find_weight(const WeightsFile *from, const Weight *weight) {
  const char *entry = member(from->header, weight->name);
  const char *type = member(entry, "dtype"), *shape = member(entry, "shape"), *span = member(entry, "data_offsets");
  char *rest = NULL;
  if (!type || !shape || !span) return fail(TEXPR_INVALID_ARGUMENT, from->path, "it has no tensor `%s`", weight->name);
  if (!is_spelt(type, weight->type) || !is_spelt(shape, weight->shape))
    return fail(TEXPR_INVALID_ARGUMENT, from->path, "`%s` must have the type %s and the shape %s, but has %.*s and %.*s",
                weight->name, weight->type, weight->shape, length_of(type), type, length_of(shape), shape);
  const uint64_t first = strtoull(span + 1, &rest, 10), end = *rest == ',' ? strtoull(rest + 1, &rest, 10) : 0;
  if (*span != '[' || *rest != ']' || end < first || end - first != (uint64_t)weight->bytes)
    return fail(TEXPR_INVALID_ARGUMENT, from->path, "the offsets of `%s` do not fit its shape", weight->name);
  if (end > from->data_bytes)
    return fail(TEXPR_INVALID_ARGUMENT, from->path, "the file is cut short: it ends before `%s` does", weight->name);
  return fseek(from->file, (long)(from->data_start + first), SEEK_SET) ? refuse_reading(from) : TEXPR_OK;
}

static texpr_status copy_weights(Call *call, WeightsFile *from, const Weight *weights, char *block) {
  int (*copy)(DevicePointer, const void *, size_t);
  TRY(read_header(from));
  for (const Weight *weight = weights; weight->name; weight++) TRY(find_weight(from, weight));
  TRY(select_image(call));
  void *symbol = dlsym(dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL), "cuMemcpyHtoD_v2");
  if (!symbol) return fail(TEXPR_NO_DRIVER, call->program->name, "the CUDA driver has no cuMemcpyHtoD_v2");
  memcpy(&copy, &symbol, sizeof symbol);
  for (const Weight *weight = weights; weight->name; weight++) {
    TRY(find_weight(from, weight));
    for (int64_t done = 0; done < weight->bytes; done += CHUNK_BYTES) {
      const size_t bytes = (size_t)least(weight->bytes - done, CHUNK_BYTES);
      if (fread(from->chunk, bytes, 1, from->file) != 1) return refuse_reading(from);
      TRY(check_driver(call, "cuMemcpyHtoD", copy((DevicePointer)(block + weight->offset + done), from->chunk, bytes)));
    }
  }
  /* A copy from pageable memory may return before it has arrived. */
  return check_driver(call, "cuStreamSynchronize", driver.cuStreamSynchronize(NULL));
}

static texpr_status check_block(const Call *call, const void *block, size_t bytes) {
  if (!block && bytes) return refuse_null(call, "weights");
  if (is_aligned(block, WORKSPACE_ALIGNMENT)) return TEXPR_OK;
  return fail(TEXPR_INVALID_ARGUMENT, call->program->name, "`weights` must be aligned to %d bytes", (int)WORKSPACE_ALIGNMENT);
}

static texpr_status stub_load_weights(Call *call, const Weight *weights, const char *path, void *block, size_t bytes) {
  WeightsFile from = {path, NULL, NULL, NULL, 0, 0};
  if (!path) return refuse_null(call, "path");
  TRY(check_block(call, block, bytes));
  const texpr_status status = copy_weights(call, &from, weights, (char *)block);
  if (from.file) fclose(from.file);
  free(from.header);
  free(from.chunk);
  return status;
}

static texpr_status stub_place_weights(Call *call, const Weight *weights, void *block, size_t bytes, void **in, void **out) {
  TRY(check_block(call, block, bytes));
  for (const Weight *weight = weights; weight->name; weight++) {
    const Argument *argument = &call->program->arguments[weight->argument];
    void **places = is_written(argument) ? out : in;
    if (!places) return refuse_null(call, is_written(argument) ? "out" : "in");
    places[argument->slot] = weight->bytes ? (char *)block + weight->offset : NULL;
  }
  return TEXPR_OK;
}
