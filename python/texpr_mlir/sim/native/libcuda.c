/* A stand-in for the CUDA driver. Each call goes to the simulator, at the socket named by TEXPR_SIM_SOCKET.
 *
 * This file only marshals, and keeps each thread's current context; driver/api.py decides everything. Handles and
 * device pointers are 64-bit words here, as they are in the ABI of cuda.h.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

typedef uint64_t Word;
enum { SUCCESS, INVALID_VALUE, OUT_OF_MEMORY, NO_DEVICE = 100, INVALID_CONTEXT = 201, NOT_SUPPORTED = 801 };
enum { MOST_WORDS = 32, MOST_CONTEXTS = 64, MOST_PARAMETER_BYTES = 32764, HOST_MEMORY_MAPPED = 2 };

/* Each is followed by `size_bytes` of data. */
typedef struct {
  char name[32];
  Word context, count, size_bytes, words[MOST_WORDS];
} Request;
typedef struct {
  Word status, size_bytes, words[2];
} Reply;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int connection = -1;
static pid_t connected_process;
static _Thread_local Word contexts[MOST_CONTEXTS]; /* A stack, whose place 0 is no context. */
static _Thread_local int top, capture_mode;
static _Thread_local Word results[2];

static int connect_once(void) {
  if (connected_process == getpid()) return connection >= 0;
  connected_process = getpid();
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  const char *path = getenv("TEXPR_SIM_SOCKET");
  if (connection >= 0) close(connection); /* The parent's, after a fork. */
  connection = -1;
  if (!path || strlen(path) >= sizeof address.sun_path) return 0;
  strcpy(address.sun_path, path);
  connection = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (connection >= 0 && connect(connection, (struct sockaddr *)&address, sizeof address))
    close(connection), connection = -1;
  return connection >= 0;
}

static int transfer(int sending, const void *data, size_t size_bytes) {
  for (char *at = (char *)data; size_bytes;) {
    ssize_t done = sending ? send(connection, at, size_bytes, MSG_NOSIGNAL) : recv(connection, at, size_bytes, 0);
    if (done < 0 && errno == EINTR) continue;
    if (done <= 0) return 0;
    at += done, size_bytes -= done;
  }
  return 1;
}

/* Leaves the reply's words in `results`, and its data, whose size the caller has bounded, in `out`. */
static int exchange(const char *name, const Word *words, size_t count, const void *in, size_t in_bytes, void *out) {
  Request request = {.context = contexts[top], .count = count, .size_bytes = in_bytes};
  Reply reply = {0};
  snprintf(request.name, sizeof request.name, "%s", name);
  memcpy(request.words, words, count * sizeof(Word));
  pthread_mutex_lock(&lock);
  int answered = connect_once() && transfer(1, &request, sizeof request) && transfer(1, in, in_bytes) &&
                 transfer(0, &reply, sizeof reply) && transfer(0, out, reply.size_bytes);
  pthread_mutex_unlock(&lock);
  memcpy(results, reply.words, sizeof results);
  return answered ? (int)reply.status : NO_DEVICE;
}

#define EXCHANGE(name, in, in_bytes, out, ...) \
  exchange(name, (Word[]){0, __VA_ARGS__} + 1, sizeof((Word[]){0, __VA_ARGS__}) / sizeof(Word) - 1, in, in_bytes, out)
#define CALL(name, ...) EXCHANGE(name, NULL, 0, NULL, __VA_ARGS__)

static int give_word(Word *out, int status) { return status ? status : (*out = results[0], SUCCESS); }
static int give_int(int *out, int status) { return status ? status : (*out = (int)results[0], SUCCESS); }
#define GET_WORD(out, name, ...) ((out) ? give_word(out, CALL(name, __VA_ARGS__)) : INVALID_VALUE)
#define GET_INT(out, name, ...) ((out) ? give_int(out, CALL(name, __VA_ARGS__)) : INVALID_VALUE)

/* ---- Errors. */

static const struct {
  int status;
  const char *name, *text;
} ERRORS[] = {
    {0, "CUDA_SUCCESS", "no error"},
    {1, "CUDA_ERROR_INVALID_VALUE", "invalid argument"},
    {2, "CUDA_ERROR_OUT_OF_MEMORY", "out of memory"},
    {3, "CUDA_ERROR_NOT_INITIALIZED", "initialization error"},
    {100, "CUDA_ERROR_NO_DEVICE", "no CUDA-capable device is detected"},
    {101, "CUDA_ERROR_INVALID_DEVICE", "invalid device ordinal"},
    {200, "CUDA_ERROR_INVALID_IMAGE", "device kernel image is invalid"},
    {201, "CUDA_ERROR_INVALID_CONTEXT", "invalid device context"},
    {209, "CUDA_ERROR_NO_BINARY_FOR_GPU", "no kernel image is available for execution on the device"},
    {400, "CUDA_ERROR_INVALID_HANDLE", "invalid resource handle"},
    {401, "CUDA_ERROR_ILLEGAL_STATE", "the operation cannot be performed in the present state"},
    {500, "CUDA_ERROR_NOT_FOUND", "named symbol not found"},
    {709, "CUDA_ERROR_CONTEXT_IS_DESTROYED", "context is destroyed"},
    {719, "CUDA_ERROR_LAUNCH_FAILED", "unspecified launch failure"},
    {801, "CUDA_ERROR_NOT_SUPPORTED", "operation not supported"},
    {900, "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED", "operation not permitted when stream is capturing"},
    {901, "CUDA_ERROR_STREAM_CAPTURE_INVALIDATED", "operation failed due to a previous error during capture"},
    {912, "CUDA_ERROR_INVALID_CLUSTER_SIZE", "a kernel launch error has occurred due to cluster misconfiguration"},
};

static int describe(int status, const char **out, int as_name) {
  if (!out) return INVALID_VALUE;
  *out = NULL;
  for (size_t i = 0; i < sizeof ERRORS / sizeof *ERRORS; i++)
    if (ERRORS[i].status == status) *out = as_name ? ERRORS[i].name : ERRORS[i].text;
  return *out ? SUCCESS : INVALID_VALUE;
}
int cuGetErrorName(int status, const char **out) { return describe(status, out, 1); }
int cuGetErrorString(int status, const char **out) { return describe(status, out, 0); }

/* ---- Devices and contexts. */

int cuInit(unsigned flags) { return CALL("init", flags); }
int cuDriverGetVersion(int *out) { return GET_INT(out, "driver_version", ); }
int cuDeviceGetCount(int *out) { return GET_INT(out, "device_count", ); }
int cuDeviceGet(int *out, int ordinal) { return GET_INT(out, "device", ordinal); }
int cuDeviceGetAttribute(int *out, int which, int device) { return GET_INT(out, "device_attribute", which, device); }
int cuDeviceTotalMem_v2(Word *out, int device) { return GET_WORD(out, "device_memory", device); }
int cuDeviceGetName(char *out, int length, int device) {
  return out && length > 0 ? EXCHANGE("device_name", NULL, 0, out, length, device) : INVALID_VALUE;
}

int cuDevicePrimaryCtxRetain(Word *out, int device) { return GET_WORD(out, "retain_primary", device); }
int cuDevicePrimaryCtxRelease_v2(int device) { return CALL("release_primary", device); }
int cuDevicePrimaryCtxRelease(int device) { return cuDevicePrimaryCtxRelease_v2(device); }
int cuDevicePrimaryCtxReset_v2(int device) { return CALL("reset_primary", device); }
int cuCtxGetCurrent(Word *out) { return GET_WORD(out, "current_context", ); }
int cuCtxGetDevice(int *out) { return GET_INT(out, "context_device", 0); }
int cuCtxGetDevice_v2(int *out, Word context) { return GET_INT(out, "context_device", context); }
int cuCtxGetId(Word context, Word *out) { return GET_WORD(out, "context_id", context); }
int cuCtxSynchronize(void) { return CALL("synchronize_context", 0); }
int cuCtxSynchronize_v2(Word context) { return CALL("synchronize_context", context); }

int cuCtxPushCurrent_v2(Word context) {
  if (!context || top + 1 == MOST_CONTEXTS) return INVALID_VALUE;
  int status = CALL("context_id", context);
  if (!status) contexts[++top] = context;
  return status;
}

int cuCtxPopCurrent_v2(Word *out) {
  if (!top) return INVALID_CONTEXT;
  if (out) *out = contexts[top];
  top--;
  return SUCCESS;
}

int cuCtxSetCurrent(Word context) {
  int status = context ? CALL("context_id", context) : CALL("current_context", );
  if (status) return status;
  if (top) top--;
  if (context) contexts[++top] = context;
  return SUCCESS;
}

int cuCtxCreate_v2(Word *out, unsigned flags, int device) {
  (void)flags;
  int status = GET_WORD(out, "create_context", device);
  return status ? status : cuCtxPushCurrent_v2(*out);
}

int cuCtxCreate_v4(Word *out, void *parameters, unsigned flags, int device) {
  (void)parameters;
  return cuCtxCreate_v2(out, flags, device);
}

int cuCtxDestroy_v2(Word context) {
  int status = CALL("destroy_context", context);
  if (!status && contexts[top] == context) top--;
  return status;
}

/* ---- Libraries and launches. */

static Word field(const unsigned char *image, Word offset, size_t size_bytes) {
  Word value = 0;
  memcpy(&value, image + offset, size_bytes);
  return value;
}

/* A cubin is a 64-bit ELF file that ends with its section headers or its program headers. */
static size_t image_bytes(const unsigned char *image) {
  if (strncmp((const char *)image, "\177ELF", 4)) return strlen((const char *)image);
  Word programs_end = field(image, 32, 8) + field(image, 54, 2) * field(image, 56, 2);
  Word sections_end = field(image, 40, 8) + field(image, 58, 2) * field(image, 60, 2);
  return programs_end > sections_end ? programs_end : sections_end;
}

int cuLibraryLoadData(Word *out, const void *image, void *jit_options, void *jit_values, unsigned jit_count,
                      void *options, void *values, unsigned count) {
  (void)jit_options, (void)jit_values, (void)jit_count, (void)options, (void)values, (void)count;
  return out && image ? give_word(out, EXCHANGE("load_library", image, image_bytes(image), NULL, )) : INVALID_VALUE;
}
int cuLibraryUnload(Word library) { return CALL("unload_library", library); }
int cuLibraryGetKernel(Word *out, Word library, const char *name) {
  return out && name ? give_word(out, EXCHANGE("kernel", name, strlen(name), NULL, library)) : INVALID_VALUE;
}

int cuLibraryGetGlobal(Word *address, Word *size_bytes, Word library, const char *name) {
  if (!name || !(address || size_bytes)) return INVALID_VALUE;
  int status = EXCHANGE("variable", name, strlen(name), NULL, library);
  if (!status && address) *address = results[0];
  if (!status && size_bytes) *size_bytes = results[1];
  return status;
}

int cuKernelGetFunction(Word *out, Word kernel) { return GET_WORD(out, "function", kernel); }
int cuKernelSetAttribute(int which, int value, Word kernel, int device) {
  return CALL("set_attribute", kernel, which, value, device);
}
int cuFuncSetAttribute(Word function, int which, int value) {
  int device, status = cuCtxGetDevice(&device);
  return status ? status : cuKernelSetAttribute(which, value, function, device);
}

enum { PROGRAMMATIC_STREAM_SERIALIZATION = 6 };

typedef struct {
  unsigned grid[3], block[3], shared_bytes;
  Word stream;
  struct { int id, unused, value, rest[15]; } *attributes;
  unsigned attribute_count;
} LaunchConfig;

int cuLaunchKernelEx(const LaunchConfig *config, Word kernel, void **arguments, void **extra) {
  int overlaps = 0;
  if (!config || (config->attribute_count && !config->attributes)) return INVALID_VALUE;
  if (extra) return NOT_SUPPORTED;
  for (unsigned i = 0; i < config->attribute_count; i++) {
    if (config->attributes[i].id != PROGRAMMATIC_STREAM_SERIALIZATION) return NOT_SUPPORTED;
    overlaps = config->attributes[i].value != 0;
  }
  struct {
    struct { uint32_t offset, size_bytes; } layout[MOST_PARAMETER_BYTES];
    char bytes[MOST_PARAMETER_BYTES];
  } *parameters = calloc(1, sizeof *parameters);
  if (!parameters) return OUT_OF_MEMORY;
  int status = EXCHANGE("parameters", NULL, 0, parameters->layout, kernel);
  Word count = results[0], size_bytes = results[1];
  for (Word i = 0; !status && i < count; i++) {
    if (!arguments || !arguments[i]) status = INVALID_VALUE;
    else memcpy(parameters->bytes + parameters->layout[i].offset, arguments[i], parameters->layout[i].size_bytes);
  }
  if (!status)
    status = EXCHANGE("launch", parameters->bytes, size_bytes, NULL, kernel, config->grid[0], config->grid[1],
                      config->grid[2], config->block[0], config->block[1], config->block[2], config->shared_bytes,
                      config->stream, overlaps);
  free(parameters);
  return status;
}

int cuLaunchKernel(Word kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, unsigned block_y,
                   unsigned block_z, unsigned shared_bytes, Word stream, void **arguments, void **extra) {
  const LaunchConfig config = {{grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, shared_bytes, stream, NULL, 0};
  return cuLaunchKernelEx(&config, kernel, arguments, extra);
}

/* `words` starts with the eight that are not arrays. The corners of an im2col map go as the request's data. */
static int encode_map(Word *words, const uint64_t *extents, const uint64_t *strides, const uint32_t *box,
                      const uint32_t *steps, const int *corners, size_t corner_bytes) {
  size_t count = 8, rank = words[2];
  if (!words[0] || !extents || !box || !steps || (rank > 1 && !strides)) return INVALID_VALUE;
  for (size_t i = 0; i < rank && i < 5; i++) {
    words[count++] = extents[i], words[count++] = i ? strides[i - 1] : 0;
    words[count++] = box[i], words[count++] = steps[i];
  }
  return exchange("encode_tensor_map", words, count, corners, corner_bytes, (void *)(uintptr_t)words[0]);
}

int cuTensorMapEncodeTiled(void *map, int type, uint32_t rank, Word base, const uint64_t *extents,
                           const uint64_t *strides, const uint32_t *box, const uint32_t *steps, int interleave,
                           int swizzle, int promotion, int fill) {
  Word words[MOST_WORDS] = {(uintptr_t)map, type, rank, base, interleave, swizzle, promotion, fill};
  return encode_map(words, extents, strides, box, steps, NULL, 0);
}

int cuTensorMapEncodeIm2col(void *map, int type, uint32_t rank, Word base, const uint64_t *extents,
                            const uint64_t *strides, const int *lower, const int *upper, uint32_t channels,
                            uint32_t pixels, const uint32_t *steps, int interleave, int swizzle, int promotion,
                            int fill) {
  Word words[MOST_WORDS] = {(uintptr_t)map, type, rank, base, interleave, swizzle, promotion, fill};
  uint32_t box[5] = {channels, pixels, 1, 1, 1};
  int corners[6] = {0};
  if (!lower || !upper) return INVALID_VALUE;
  for (uint32_t i = 0; i + 2 < rank && i < 3; i++) corners[2 * i] = lower[i], corners[2 * i + 1] = upper[i];
  return encode_map(words, extents, strides, box, steps, corners, sizeof corners);
}

/* ---- Memory. A synchronous call is the asynchronous one on the null stream. */

int cuMemAlloc_v2(Word *out, size_t size_bytes) { return GET_WORD(out, "allocate", size_bytes, capture_mode); }
int cuMemFree_v2(Word address) { return CALL("free", address); }

int cuMemGetInfo_v2(Word *free_bytes, Word *total_bytes) {
  int status = CALL("memory_info", );
  if (!status && free_bytes) *free_bytes = results[0];
  if (!status && total_bytes) *total_bytes = results[1];
  return status;
}

/* Copies can use this memory. Kernels cannot, as it is not in the simulator's process. */
int cuMemAllocHost_v2(void **out, size_t size_bytes) {
  int status = out ? CALL("context_id", 0) : INVALID_VALUE;
  return status ? status : posix_memalign(out, 256, size_bytes) ? OUT_OF_MEMORY : SUCCESS;
}

/* This memory is a file beside the socket, which the simulator maps too. It stays mapped here until the end. */
int cuMemHostAlloc(void **out, size_t size_bytes, unsigned flags) {
  char path[256];
  if (!(flags & HOST_MEMORY_MAPPED)) return cuMemAllocHost_v2(out, size_bytes);
  int status = out && size_bytes ? CALL("context_id", 0) : INVALID_VALUE;
  if (status) return status;
  snprintf(path, sizeof path, "%s-XXXXXX", getenv("TEXPR_SIM_SOCKET"));
  int file = mkstemp(path);
  if (file < 0) return OUT_OF_MEMORY;
  void *memory = mmap(NULL, size_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (memory == MAP_FAILED || ftruncate(file, size_bytes)) status = OUT_OF_MEMORY;
  else status = EXCHANGE("map_host", path, strlen(path), NULL, (Word)memory, capture_mode);
  close(file), unlink(path);
  return status ? status : (*out = memory, SUCCESS);
}
int cuMemHostGetDevicePointer_v2(Word *out, void *memory, unsigned flags) {
  return flags ? INVALID_VALUE : GET_WORD(out, "mapped_address", (Word)memory);
}
int cuMemFreeHost(void *memory) { return CALL("unmap_host", (Word)memory) ? free(memory) : (void)0, SUCCESS; }

int cuMemcpyHtoDAsync_v2(Word to, const void *from, size_t size_bytes, Word stream) {
  return from || !size_bytes ? EXCHANGE("write", from, size_bytes, NULL, to, stream) : INVALID_VALUE;
}
int cuMemcpyDtoHAsync_v2(void *to, Word from, size_t size_bytes, Word stream) {
  return to || !size_bytes ? EXCHANGE("read", NULL, 0, to, from, size_bytes, stream) : INVALID_VALUE;
}
int cuMemcpyDtoDAsync_v2(Word to, Word from, size_t size_bytes, Word stream) {
  return CALL("copy", to, from, size_bytes, stream);
}
int cuMemcpyHtoD_v2(Word to, const void *from, size_t bytes) { return cuMemcpyHtoDAsync_v2(to, from, bytes, 0); }
int cuMemcpyDtoH_v2(void *to, Word from, size_t bytes) { return cuMemcpyDtoHAsync_v2(to, from, bytes, 0); }
int cuMemcpyDtoD_v2(Word to, Word from, size_t bytes) { return cuMemcpyDtoDAsync_v2(to, from, bytes, 0); }

int cuMemsetD8Async(Word to, uint8_t value, size_t count, Word stream) {
  return CALL("fill", to, value, 1, count, stream);
}
int cuMemsetD16Async(Word to, uint16_t value, size_t count, Word stream) {
  return CALL("fill", to, value, 2, count, stream);
}
int cuMemsetD32Async(Word to, uint32_t value, size_t count, Word stream) {
  return CALL("fill", to, value, 4, count, stream);
}
int cuMemsetD8_v2(Word to, uint8_t value, size_t count) { return cuMemsetD8Async(to, value, count, 0); }
int cuMemsetD16_v2(Word to, uint16_t value, size_t count) { return cuMemsetD16Async(to, value, count, 0); }
int cuMemsetD32_v2(Word to, uint32_t value, size_t count) { return cuMemsetD32Async(to, value, count, 0); }

/* ---- Streams, events and graphs. */

int cuStreamCreate(Word *out, unsigned flags) { return GET_WORD(out, "create_stream", flags); }
int cuStreamDestroy_v2(Word stream) { return CALL("destroy_stream", stream); }
int cuStreamSynchronize(Word stream) { return CALL("synchronize_stream", stream); }
int cuStreamQuery(Word stream) { return cuStreamSynchronize(stream); }
int cuEventCreate(Word *out, unsigned flags) { return (void)flags, GET_WORD(out, "create_event", ); }
int cuEventDestroy_v2(Word event) { return CALL("destroy_event", event); }
int cuEventRecord(Word event, Word stream) { return CALL("record_event", event, stream); }
int cuEventSynchronize(Word event) { return CALL("wait_for_event", event, 0); }
int cuStreamWaitEvent(Word stream, Word event, unsigned flags) {
  return flags ? NOT_SUPPORTED : CALL("wait_for_event", event, stream);
}
int cuEventElapsedTime_v2(float *out, Word start, Word end) {
  return out ? EXCHANGE("elapsed_time", NULL, 0, out, start, end) : INVALID_VALUE;
}
int cuStreamIsCapturing(Word stream, int *out) { return GET_INT(out, "capture_status", stream); }
int cuStreamBeginCapture_v2(Word stream, int mode) { return CALL("begin_capture", stream, mode); }
int cuThreadExchangeStreamCaptureMode(int *mode) {
  if (!mode || *mode < 0 || *mode > 2) return INVALID_VALUE;
  int old = capture_mode;
  return capture_mode = *mode, *mode = old, SUCCESS;
}
int cuStreamEndCapture(Word stream, Word *out) { return GET_WORD(out, "end_capture", stream); }
int cuGraphInstantiateWithFlags(Word *out, Word graph, Word flags) {
  return flags ? NOT_SUPPORTED : GET_WORD(out, "instantiate_graph", graph);
}
int cuGraphLaunch(Word graph, Word stream) { return CALL("launch_graph", graph, stream); }
int cuGraphDestroy(Word graph) { return CALL("destroy_graph", graph); }
int cuGraphExecDestroy(Word graph) { return CALL("destroy_graph", graph); }

/* ---- cuda-python finds every other function through this one, by a name without its version. */

int cuGetProcAddress_v2(const char *name, void **out, int version, Word flags, int *found) {
  (void)flags;
  char versioned[128];
  void *self = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  if (!name || !out || !self) return INVALID_VALUE;
  snprintf(versioned, sizeof versioned, "%s_v2", name);
  int is_first = version < 13000 && (!strcmp(name, "cuCtxGetDevice") || !strcmp(name, "cuCtxSynchronize"));
  if (is_first || !(*out = dlsym(self, versioned))) *out = dlsym(self, name);
  if (found) *found = !*out;
  return dlclose(self), SUCCESS;
}
