/* An ordinary driver-API program, written against NVIDIA's cuda.h: `application CUBIN SCENARIO`.
 * Built as a shared library it is also a small stub, whose cubin is at the path CUBIN. */
#include <cuda.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(status, call) expect(status, call, #call)
#define OK(call) expect(CUDA_SUCCESS, call, #call)
#define REQUIRE(condition) expect(CUDA_SUCCESS, (condition) ? CUDA_SUCCESS : CUDA_ERROR_UNKNOWN, #condition)

static void expect(CUresult expected, CUresult status, const char *call) {
  if (status == expected) return;
  const char *name = "false";
  if (status != CUDA_ERROR_UNKNOWN) cuGetErrorName(status, &name);
  printf("%s: %s\n", call, name);
  exit(3);
}

static CUlibrary library;
static CUkernel kernel;
static CUcontext context;

static CUresult load(const char *path) {
  static char cubin[1 << 16];
  memset(cubin, 0x55, sizeof cubin); /* The driver must find the end from the headers. */
  FILE *file = fopen(path, "rb");
  REQUIRE(file && fread(cubin, 1, sizeof cubin, file) && !fclose(file));
  OK(cuLibraryLoadData(&library, cubin, NULL, NULL, 0, NULL, NULL, 0));
  return cuLibraryGetKernel(&kernel, library, "k");
}

/* Adds `amount` to each of `threads` words, and counts the threads in the variable `total`. */
static CUresult add(CUdeviceptr words, int16_t amount, unsigned threads, unsigned shared_bytes, CUstream stream) {
  void *arguments[] = {&amount, &words};
  CUlaunchConfig config = {1, 1, 1, threads, 1, 1, shared_bytes, stream, NULL, 0};
  return cuLaunchKernelEx(&config, (CUfunction)kernel, arguments, NULL);
}

static CUdeviceptr filled(unsigned value) {
  CUdeviceptr words;
  OK(cuMemAlloc(&words, 16));
  OK(cuMemsetD32(words, value, 4));
  return words;
}

static unsigned word_at(CUdeviceptr address) {
  unsigned value;
  OK(cuMemcpyDtoH(&value, address, sizeof value));
  return value;
}

static unsigned total(void) {
  CUdeviceptr address;
  size_t size_bytes;
  OK(cuLibraryGetGlobal(&address, &size_bytes, library, "total"));
  REQUIRE(size_bytes == 4);
  return word_at(address);
}

static void *work(void *unused) {
  CUdeviceptr words, copy;
  CUstream stream;
  unsigned values[4] = {1, 2, 3, 4};
  EXPECT(CUDA_ERROR_INVALID_CONTEXT, cuMemAlloc(&words, 16));
  OK(cuCtxSetCurrent(context));
  OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  words = filled(0), copy = filled(0);
  OK(cuMemcpyHtoDAsync(words, values, sizeof values, stream));
  for (int i = 0; i < 5; i++) OK(add(words, -2, 4, 0, stream));
  OK(cuMemcpyDtoDAsync(copy, words, 16, stream));
  OK(cuStreamSynchronize(stream));
  REQUIRE((int)word_at(copy + 12) == -6);
  OK(cuStreamDestroy(stream));
  OK(cuMemFree(words));
  return unused;
}

static void threads(void) {
  pthread_t workers[4];
  for (int i = 0; i < 4; i++) REQUIRE(!pthread_create(&workers[i], NULL, work, NULL));
  for (int i = 0; i < 4; i++) REQUIRE(!pthread_join(workers[i], NULL));
  REQUIRE(total() == 80);
}

static void devices(void) {
  int count, multiprocessors;
  CUdevice device;
  CUcontext second, current;
  unsigned long long ids[2];
  OK(cuDeviceGetCount(&count));
  OK(cuDeviceGetAttribute(&multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 0));
  REQUIRE(count == 2 && multiprocessors == 7);
  EXPECT(CUDA_ERROR_INVALID_DEVICE, cuDeviceGet(&device, 2));
  OK(add(filled(0), 1, 3, 0, NULL));
  OK(cuCtxCreate(&second, NULL, 0, 1));
  OK(cuCtxGetDevice(&device));
  OK(cuCtxGetId(context, &ids[0]));
  OK(cuCtxGetId(NULL, &ids[1]));
  REQUIRE(device == 1 && ids[0] != ids[1] && total() == 0);
  OK(cuCtxDestroy(second));
  OK(cuCtxGetCurrent(&current));
  REQUIRE(current == context && total() == 3);
  OK(cuDevicePrimaryCtxReset(0));
  OK(cuCtxGetId(context, &ids[1]));
  REQUIRE(ids[0] != ids[1] && total() == 0);
}

static void events(void) {
  CUevent start, end;
  float milliseconds = -1;
  size_t before, after, all;
  unsigned *pinned;
  OK(cuMemGetInfo(&before, &all));
  CUdeviceptr words = filled(1);
  OK(cuMemGetInfo(&after, &all));
  REQUIRE(before - after == 16);
  OK(cuMemAllocHost((void **)&pinned, 16));
  OK(cuEventCreate(&start, 0));
  OK(cuEventCreate(&end, 0));
  OK(cuEventRecord(start, NULL));
  EXPECT(CUDA_ERROR_INVALID_HANDLE, cuEventElapsedTime(&milliseconds, start, end));
  OK(cuMemcpyDtoHAsync(pinned, words, 16, NULL));
  OK(cuEventRecord(end, NULL));
  OK(cuEventSynchronize(end));
  OK(cuEventElapsedTime(&milliseconds, start, end));
  REQUIRE(pinned[3] == 1 && milliseconds >= 0);
  OK(cuEventDestroy(end));
  OK(cuMemFreeHost(pinned));
}

static void capture(void) {
  CUdeviceptr words = filled(5);
  CUstream stream;
  CUstreamCaptureStatus status;
  CUgraph graph;
  CUgraphExec executable;
  OK(cuStreamCreate(&stream, 0));
  OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  OK(cuStreamIsCapturing(stream, &status));
  OK(add(words, 10, 4, 0, stream));
  OK(cuStreamEndCapture(stream, &graph));
  REQUIRE(status == CU_STREAM_CAPTURE_STATUS_ACTIVE && word_at(words) == 5);
  OK(cuGraphInstantiate(&executable, graph, 0));
  for (int i = 0; i < 2; i++) OK(cuGraphLaunch(executable, stream));
  REQUIRE(word_at(words) == 25);
  OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  EXPECT(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, cuStreamSynchronize(stream));
  EXPECT(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, cuStreamEndCapture(stream, &graph));
}

static void refusals(void) {
  CUdeviceptr words = filled(0);
  int16_t amount = 1;
  void *arguments[] = {&amount, &words};
  CUfunction function;
  OK(cuKernelGetFunction(&function, kernel));
  EXPECT(CUDA_ERROR_INVALID_VALUE, cuLaunchKernel(function, 0, 1, 1, 1, 1, 1, 0, NULL, arguments, NULL));
  EXPECT(CUDA_ERROR_INVALID_VALUE, cuLaunchKernel(function, 1, 65536, 1, 1, 1, 1, 0, NULL, arguments, NULL));
  EXPECT(CUDA_ERROR_INVALID_VALUE, add(words, 1, 1025, 0, NULL));
  EXPECT(CUDA_ERROR_INVALID_VALUE, add(words, 1, 4, 49153, NULL));
  CUfunction_attribute most_shared = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
  EXPECT(CUDA_ERROR_INVALID_VALUE, cuKernelSetAttribute(most_shared, 232449, kernel, 0));
  OK(cuKernelSetAttribute(most_shared, 232448, kernel, 0));
  OK(add(words, 1, 4, 232448, NULL));
  EXPECT(CUDA_ERROR_INVALID_VALUE, cuMemsetD8(words, 0, 17));
  EXPECT(CUDA_ERROR_NOT_FOUND, cuLibraryGetKernel(&kernel, library, "other"));

  CUtensorMap map;
  CUtensorMapDataType type = CU_TENSOR_MAP_DATA_TYPE_UINT32;
  cuuint64_t extents[] = {4, 1}, strides[] = {16};
  cuuint32_t box[] = {8, 8}, steps[] = {1, 1};
  OK(cuTensorMapEncodeTiled(&map, type, 2, (void *)words, extents, strides, box, steps, 0, 0, 0, 0));
  strides[0] = 20;
  EXPECT(CUDA_ERROR_INVALID_VALUE,
         cuTensorMapEncodeTiled(&map, type, 2, (void *)words, extents, strides, box, steps, 0, 0, 0, 0));
}

static void overrun(void) {
  CUdeviceptr words = filled(0);
  OK(add(words, 1, 5, 0, NULL));
  EXPECT(CUDA_ERROR_LAUNCH_FAILED, cuCtxSynchronize());
  EXPECT(CUDA_ERROR_LAUNCH_FAILED, add(words, 1, 4, 0, NULL));
}

int main(int argc, char **argv) {
  REQUIRE(argc == 3);
  EXPECT(CUDA_ERROR_NOT_INITIALIZED, cuDevicePrimaryCtxRetain(&context, 0));
  OK(cuInit(0));
  OK(cuDevicePrimaryCtxRetain(&context, 0));
  OK(cuCtxSetCurrent(context));
  OK(load(argv[1]));
  if (!strcmp(argv[2], "threads")) threads();
  if (!strcmp(argv[2], "devices")) devices();
  if (!strcmp(argv[2], "events")) events();
  if (!strcmp(argv[2], "capture")) capture();
  if (!strcmp(argv[2], "refusals")) refusals();
  if (!strcmp(argv[2], "overrun")) overrun();
  OK(cuLibraryUnload(library));
  OK(cuDevicePrimaryCtxRelease(0));
  printf("%s done\n", argv[2]);
  return 0;
}

int texpr_add_launch(const int64_t *shapes, void *const *in, void *const *out, void *workspace, void *stream) {
  (void)workspace;
  return shapes[0] < 0 || load(CUBIN) || add((CUdeviceptr)out[0], *(int16_t *)in[0], shapes[0], 0, stream);
}
int texpr_add_fault(void *stream) { return cuStreamSynchronize(stream); }
const char *texpr_add_error(void) { return "the stub says no"; }
