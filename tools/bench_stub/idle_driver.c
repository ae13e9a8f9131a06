/* A libcuda.so.1 for an H100 that does nothing but count, and a loop that times a stub's launches on it. */
#include <stdint.h>
#include <stdlib.h>
#include <time.h>

enum { REMEMBERED = 256 };
int64_t launches, tensor_maps;
const char *launched[REMEMBERED]; /* The names of the last kernels. */
int64_t found_size;               /* What a stage seems to find, in a program whose shapes depend on data. */

int cuDriverGetVersion(int *version) { return *version = 13000, 0; }
int cuCtxGetDevice(int *device) { return *device = 0, 0; }
int cuDeviceGetAttribute(int *value, int which, int device) {
  enum { MULTIPROCESSOR_COUNT = 16, CAPABILITY_MAJOR = 75 };
  return (void)device, *value = which == MULTIPROCESSOR_COUNT ? 132 : which == CAPABILITY_MAJOR ? 9 : 0, 0;
}
int cuCtxGetId(void *context, uint64_t *id) { return (void)context, *id = 1, 0; }
int cuMemHostAlloc(void **memory, size_t bytes) { return !(*memory = malloc(bytes)); }
int cuMemHostGetDevicePointer_v2(void **address, void *memory) { return *address = memory, 0; }
int cuStreamIsCapturing(void *stream, int *status) { return (void)stream, *status = 0, 0; }
int cuLibraryLoadData(void **library) { return *library = &launches, 0; }
int cuLibraryGetKernel(const char **kernel, void *library, const char *name) { return (void)library, *kernel = name, 0; }
int cuLaunchKernel(const char *kernel) { return launched[launches++ % REMEMBERED] = kernel, 0; }
int cuLaunchKernelEx(const void *config, const char *kernel) { return (void)config, cuLaunchKernel(kernel); }
int cuMemcpyDtoHAsync_v2(int64_t *to, uint64_t from, uint64_t bytes) {
  if (bytes == sizeof *to) *to = found_size;
  return (void)from, 0;
}
int cuTensorMapEncodeTiled(void) { return tensor_maps++, 0; }
int cuTensorMapEncodeIm2col(void) { return tensor_maps++, 0; }

#define IDLE(name) \
  int name(void) { return 0; }
IDLE(cuGetErrorName)
IDLE(cuKernelGetFunction)
IDLE(cuKernelSetAttribute)
IDLE(cuThreadExchangeStreamCaptureMode)
IDLE(cuStreamSynchronize)

typedef int Launch(const int64_t *shapes, void *const *in, void *const *out, void *workspace, void *stream);

static double thread_seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return now.tv_sec + now.tv_nsec * 1e-9;
}

/* Negative if a call fails. */
double seconds_for(int calls, Launch *launch, const int64_t *shapes, void **in, void **out, void *workspace) {
  double start = thread_seconds();
  for (int call = 0; call < calls; call++)
    if (launch(shapes, in, out, workspace, 0)) return -1;
  return thread_seconds() - start;
}
