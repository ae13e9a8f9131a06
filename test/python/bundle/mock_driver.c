/* A libcuda.so.1 that records calls and runs no kernel. Device memory is host memory. cuda.h checks its types. */
#define _GNU_SOURCE
#include "mock_driver.h"

#include <cuda.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

Mock mock = {.version = 13000, .capability = {90, 86}};
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static __thread int current = -1;
static __thread CUstreamCaptureMode capture_mode;

void mock_use_device(int ordinal) { current = ordinal; }

static int is_to_fail(int call) { return call == mock.fail_at || (mock.stays_failed && call > mock.fail_at); }

/* Counts the call, and carries out its effects unless it is the one to fail. */
#define CALL(...)                                 \
  {                                               \
    pthread_mutex_lock(&lock);                    \
    CUresult result = CUDA_ERROR_OUT_OF_MEMORY;   \
    if (!is_to_fail(++mock.calls)) {              \
      result = CUDA_SUCCESS;                      \
      __VA_ARGS__;                                \
    }                                             \
    pthread_mutex_unlock(&lock);                  \
    return result;                                \
  }
#define REQUIRE(condition) \
  if (!(condition)) result = CUDA_ERROR_INVALID_VALUE

/* A variable of the environment may name the number of threads at which launches do something of note. */
static int is_troubled(const char *variable, unsigned threads) {
  return getenv(variable) && (unsigned)atoi(getenv(variable)) == threads;
}

/* ---- What a stub calls. */

CUresult cuDriverGetVersion(int *version) { return *version = mock.version, CUDA_SUCCESS; }
CUresult cuGetErrorName(CUresult error, const char **name) {
  return *name = error == CUDA_ERROR_OUT_OF_MEMORY ? "CUDA_ERROR_OUT_OF_MEMORY" : "ANOTHER_ERROR", CUDA_SUCCESS;
}
CUresult cuCtxGetDevice(CUdevice *device) CALL(*device = current; if (current < 0) result = CUDA_ERROR_INVALID_CONTEXT)
CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute which, CUdevice device) CALL(
    *value = which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR   ? mock.capability[device] / 10
             : which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR ? mock.capability[device] % 10
                                                                     : 100 + device)
CUresult cuLibraryLoadData(CUlibrary *library, const void *code, CUjit_option *a, void **b, unsigned c,
                           CUlibraryOption *d, void **e, unsigned f)
    CALL(mock.loads++; *library = (CUlibrary)code; REQUIRE(!memcmp(code, "\177ELF", 4) && (uintptr_t)code % 8 == 0))
CUresult cuLibraryGetKernel(CUkernel *kernel, CUlibrary library, const char *name)
    CALL(*kernel = (CUkernel)name; REQUIRE(library))
CUresult cuCtxGetId(CUcontext context, unsigned long long *id) CALL(*id = current; REQUIRE(!context))
CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
  CUstreamCaptureMode old = capture_mode;
  return capture_mode = *mode, *mode = old, CUDA_SUCCESS;
}
CUresult cuMemHostAlloc(void **memory, size_t bytes, unsigned flags)
    CALL(*memory = mock.fault_words[current] = memset(malloc(bytes), 0xff, bytes);
         REQUIRE(flags == CU_MEMHOSTALLOC_DEVICEMAP && (!mock.capturing || capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED)))
CUresult cuMemHostGetDevicePointer(CUdeviceptr *address, void *memory, unsigned flags) CALL(*address = (uintptr_t)memory)
CUresult cuKernelGetFunction(CUfunction *function, CUkernel kernel) CALL(mock.functions++; REQUIRE(kernel))
CUresult cuKernelSetAttribute(CUfunction_attribute which, int value, CUkernel kernel, CUdevice device)
    CALL(if (value > mock.opted_in[device]) mock.opted_in[device] = value;
         REQUIRE(which == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES))
CUresult cuLaunchKernel(CUfunction kernel, unsigned x, unsigned y, unsigned z, unsigned threads, unsigned ty,
                        unsigned tz, unsigned shared_bytes, CUstream stream, void **arguments, void **extra)
    CALL(mock.launches++; snprintf(mock.kernel, sizeof mock.kernel, "%s", (const char *)kernel); mock.blocks = x;
         mock.threads = threads; mock.shared_bytes = shared_bytes; mock.stream = stream;
         if (mock.on_launch) mock.on_launch(arguments);
         if (is_troubled("MOCK_HANGS", threads)) pause();
         if (is_troubled("MOCK_CRASHES", threads)) _exit(9);
         if (is_troubled("MOCK_FAULTS", threads)) result = CUDA_ERROR_ILLEGAL_ADDRESS;
         REQUIRE(x && y * z * ty * tz == 1 && (int)shared_bytes <= mock.opted_in[current]))
CUresult cuLaunchKernelEx(const CUlaunchConfig *c, CUfunction kernel, void **arguments, void **extra) {
  if (c->numAttrs != 1 || c->attrs->value.programmaticStreamSerializationAllowed != 1) return CUDA_ERROR_INVALID_VALUE;
  __atomic_fetch_add(&mock.overlaps, 1, __ATOMIC_RELAXED);
  return cuLaunchKernel(kernel, c->gridDimX, c->gridDimY, c->gridDimZ, c->blockDimX, c->blockDimY, c->blockDimZ,
                        c->sharedMemBytes, c->hStream, arguments, extra);
}
CUresult cuTensorMapEncodeTiled(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank, void *base,
                                const cuuint64_t *extents, const cuuint64_t *strides, const cuuint32_t *box,
                                const cuuint32_t *steps, CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill)
    CALL(memset(map, 0x5a, sizeof *map); memcpy(mock.map_extents, extents, sizeof mock.map_extents);
         memcpy(mock.map_box, box, sizeof mock.map_box); mock.map_stride_bytes = strides[0]; mock.map_type = type;
         mock.map_swizzle = swizzle;
         REQUIRE((uintptr_t)map % 128 == 0 && (uintptr_t)base % 16 == 0 && extents[0] && extents[1] && steps[1] == 1))
CUresult cuTensorMapEncodeIm2col(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank, void *base,
                                 const cuuint64_t *extents, const cuuint64_t *strides, const int *lower,
                                 const int *upper, cuuint32_t channels, cuuint32_t pixels, const cuuint32_t *steps,
                                 CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                 CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) CALL()
CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes, CUstream stream)
    CALL(memcpy(to, (void *)from, bytes))
CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) CALL(*status = mock.capturing)
CUresult cuStreamSynchronize(CUstream stream) CALL(mock.waits++; REQUIRE(!mock.capturing))

/* ---- What the runtime calls besides, through cuda-python. */

#define HANDLE(type) (type)(void *)&mock

CUresult cuInit(unsigned flags) CALL()
CUresult cuDeviceGetCount(int *count) CALL(*count = 2)
CUresult cuDeviceGet(CUdevice *device, int ordinal) CALL(*device = ordinal)
CUresult cuDeviceGetName(char *name, int length, CUdevice device) CALL(snprintf(name, length, "Mock GPU"))
CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) CALL(*context = HANDLE(CUcontext))
CUresult cuCtxGetCurrent(CUcontext *context) CALL(*context = current < 0 ? NULL : HANDLE(CUcontext))
CUresult cuCtxPushCurrent(CUcontext context) CALL(current = 0; REQUIRE(context))
CUresult cuCtxPopCurrent(CUcontext *context) CALL(current = -1)
CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes)
    CALL(mock.allocations++; REQUIRE(bytes && current >= 0 && !posix_memalign((void **)address, 256, bytes)))
CUresult cuMemFree(CUdeviceptr address) CALL(mock.allocations--; free((void *)address))
CUresult cuMemsetD8(CUdeviceptr to, unsigned char value, size_t count) CALL(memset((void *)to, value, count))
CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t count, CUstream stream)
    CALL(memset((void *)to, value, count))
CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t bytes) CALL(memcpy((void *)to, from, bytes))
CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t bytes) CALL(memcpy(to, (void *)from, bytes))
CUresult cuStreamCreate(CUstream *stream, unsigned flags) CALL(*stream = HANDLE(CUstream))
CUresult cuStreamDestroy(CUstream stream) CALL()
CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) CALL(mock.capturing = 1)
CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) CALL(mock.capturing = 0; *graph = HANDLE(CUgraph))
CUresult cuGraphInstantiateWithFlags(CUgraphExec *replay, CUgraph graph, unsigned long long flags)
    CALL(*replay = HANDLE(CUgraphExec))
CUresult cuGraphLaunch(CUgraphExec replay, CUstream stream) CALL(REQUIRE(replay))
CUresult cuGraphDestroy(CUgraph graph) CALL()
CUresult cuGraphExecDestroy(CUgraphExec replay) CALL()
CUresult cuEventCreate(CUevent *event, unsigned flags) 
    CALL(__atomic_fetch_add(&mock.events, 1, __ATOMIC_RELAXED); *event = calloc(1, sizeof(double)))
CUresult cuEventDestroy(CUevent event) { return __atomic_fetch_sub(&mock.events, 1, __ATOMIC_RELAXED), free(event), 0; }
CUresult cuEventRecord(CUevent event, CUstream stream) CALL(*(double *)event = mock.clock_ms)
CUresult cuEventSynchronize(CUevent event) CALL()
CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end)
    CALL(*milliseconds = mock.on_launch ? *(double *)end - *(double *)start
                         : is_troubled("MOCK_HURRIES", mock.threads) ? 0.1f : 0.125f)

/* cuda-python finds every other function through this one, by a name without its version. */
CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags,
                          CUdriverProcAddressQueryResult *found) {
  char versioned[128];
  void *self = dlopen("libcuda.so.1", RTLD_NOW);
  snprintf(versioned, sizeof versioned, "%s_v2", name);
  if (!(*function = dlsym(self, versioned))) *function = dlsym(self, name);
  return CUDA_SUCCESS;
}
