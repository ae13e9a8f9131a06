/* ---- The part of the CUDA driver API that the stub uses, so that it compiles without cuda.h. */
#include <stddef.h>
#include <stdint.h>

typedef struct CUctx_st *Context;
typedef struct CUlib_st *Library;
typedef struct CUkern_st *Kernel;
typedef struct CUfunc_st *Function;
typedef struct CUstream_st *Stream;
typedef struct CUevent_st *Event;
typedef unsigned long long DevicePointer;

/* CUlaunchAttribute, with a value that is one `int`, and CUlaunchConfig. */
typedef struct {
  int id, unused, value, rest[15];
} __attribute__((aligned(8))) LaunchAttribute;

typedef struct {
  unsigned grid[3], block[3], shared_bytes;
  Stream stream;
  LaunchAttribute *attributes;
  unsigned attribute_count;
} LaunchConfig;

/* Each has the name that libcuda.so.1 exports. All return a status, and enumerations are passed as `int`. */
#define DRIVER_FUNCTIONS(X)                                                                                        \
  X(cuDriverGetVersion, (int *))                                                                                   \
  X(cuGetErrorName, (int, const char **))                                                                          \
  X(cuCtxGetDevice, (int *))                                                                                       \
  X(cuCtxGetId, (Context, unsigned long long *))                                                                   \
  X(cuDeviceGetAttribute, (int *, int, int))                                                                       \
  X(cuLibraryLoadData, (Library *, const void *, int *, void **, unsigned, int *, void **, unsigned))              \
  X(cuLibraryGetKernel, (Kernel *, Library, const char *))                                                         \
  X(cuKernelGetFunction, (Function *, Kernel))                                                                     \
  X(cuKernelSetAttribute, (int, int, Kernel, int))                                                                 \
  X(cuLaunchKernel,                                                                                                \
    (Function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Stream, void **, void **))    \
  X(cuLaunchKernelEx, (const LaunchConfig *, Function, void **, void **))                                          \
  X(cuTensorMapEncodeTiled, (void *, int, uint32_t, void *, const uint64_t *, const uint64_t *, const uint32_t *,  \
                             const uint32_t *, int, int, int, int))                                                \
  X(cuTensorMapEncodeIm2col, (void *, int, uint32_t, void *, const uint64_t *, const uint64_t *, const int *,      \
                              const int *, uint32_t, uint32_t, const uint32_t *, int, int, int, int))              \
  X(cuMemcpyDtoHAsync_v2, (void *, DevicePointer, size_t, Stream))                                                 \
  X(cuMemHostAlloc, (void **, size_t, unsigned))                                                                   \
  X(cuMemHostGetDevicePointer_v2, (DevicePointer *, void *, unsigned))                                             \
  X(cuThreadExchangeStreamCaptureMode, (int *))                                                                    \
  X(cuStreamIsCapturing, (Stream, int *))                                                                          \
  X(cuStreamSynchronize, (Stream))

/* Only tuning needs these, so it looks them up itself. */
#define TIMING_FUNCTIONS(X)                           \
  X(cuEventCreate, (Event *, unsigned))               \
  X(cuEventRecord, (Event, Stream))                   \
  X(cuEventSynchronize, (Event))                      \
  X(cuEventElapsedTime_v2, (float *, Event, Event))   \
  X(cuEventDestroy_v2, (Event))

/* Our name, cuda.h's name and the value. */
#define DRIVER_CONSTANTS(X)                                                \
  X(NOT_INITIALIZED, CUDA_ERROR_NOT_INITIALIZED, 3)                        \
  X(INVALID_CONTEXT, CUDA_ERROR_INVALID_CONTEXT, 201)                      \
  X(MULTIPROCESSOR_COUNT, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16)    \
  X(CAPABILITY_MAJOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75)    \
  X(CAPABILITY_MINOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76)    \
  X(MAX_DYNAMIC_SHARED, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 8) \
  X(MAY_OVERLAP, CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, 6) \
  X(NOT_CAPTURING, CU_STREAM_CAPTURE_STATUS_NONE, 0)                       \
  X(CAPTURE_RELAXED, CU_STREAM_CAPTURE_MODE_RELAXED, 2)                    \
  X(HOST_MEMORY_MAPPED, CU_MEMHOSTALLOC_DEVICEMAP, 2)                      \
  X(MAP_UINT8, CU_TENSOR_MAP_DATA_TYPE_UINT8, 0)                           \
  X(MAP_UINT16, CU_TENSOR_MAP_DATA_TYPE_UINT16, 1)                         \
  X(MAP_UINT32, CU_TENSOR_MAP_DATA_TYPE_UINT32, 2)                         \
  X(MAP_UINT64, CU_TENSOR_MAP_DATA_TYPE_UINT64, 4)                         \
  X(MAP_FLOAT16, CU_TENSOR_MAP_DATA_TYPE_FLOAT16, 6)                       \
  X(MAP_FLOAT32, CU_TENSOR_MAP_DATA_TYPE_FLOAT32, 7)                       \
  X(MAP_FLOAT64, CU_TENSOR_MAP_DATA_TYPE_FLOAT64, 8)                       \
  X(MAP_BFLOAT16, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, 9)                     \
  X(INTERLEAVE_NONE, CU_TENSOR_MAP_INTERLEAVE_NONE, 0)                     \
  X(SWIZZLE_NONE, CU_TENSOR_MAP_SWIZZLE_NONE, 0)                           \
  X(SWIZZLE_32B, CU_TENSOR_MAP_SWIZZLE_32B, 1)                             \
  X(SWIZZLE_64B, CU_TENSOR_MAP_SWIZZLE_64B, 2)                             \
  X(SWIZZLE_128B, CU_TENSOR_MAP_SWIZZLE_128B, 3)                           \
  X(L2_PROMOTION_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B, 2)              \
  X(FILL_WITH_ZEROS, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE, 0)

#define AS_FIELD(name, parameters) int(*name) parameters;
typedef struct {
  DRIVER_FUNCTIONS(AS_FIELD)
} Driver;

#define AS_ENUMERATOR(name, theirs, value) name = value,
enum { DRIVER_CONSTANTS(AS_ENUMERATOR) TENSOR_MAP_BYTES = 128, TENSOR_MAP_ALIGNMENT = 128, TENSOR_MAP_MAX_RANK = 5 };
