/* ---- The part of the stub that is the same for every program: checks and loading. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>

enum { MAX_DEVICES = 128, WORKSPACE_ALIGNMENT = 256 };
/* Kernels rely on this to know that sums and small multiples of sizes do not overflow. */
enum { MAX_SIZE_BITS = 48 };

typedef struct Call Call;
typedef struct Fault Fault;

typedef enum { PASS_IN, PASS_MUT, PASS_OUT, PASS_SCALAR, PASS_SIZE } Passing;

/* A parameter or a result. */
typedef struct {
  const char *name, *place;
  Passing passing;
  int element_bytes, is_packed; /* Whether two elements share a byte. */
  int first, count; /* Its entries in `Call.extents`. */
  int slot;         /* In `in` or `out`. */
} Argument;

/* Entry `dimension` of an argument's shape is the size plus `offset`. */
typedef struct {
  const char *name;
  int argument, dimension;
  int64_t offset;
} Size;

typedef struct {
  const char *name;
  int shared_bytes;
  int starts_early;  /* Whether it waits for the kernel before it, which it may then overlap. */
  const void *cubin; /* Its own, or else that of all. */
  Library library;
  Kernel handle;
} KernelEntry;

/* The code for one architecture. `run` is null if the bundle was built without it. */
typedef struct {
  const char *arch;
  int major, minor, runs_on_later_minors;
  KernelEntry *kernels;
  int kernel_count;
  const char *fault_file; /* The files in which kernels check an index, with `/` between their names, or null. */
  texpr_status (*run)(Call *);
  const uint64_t *chains; /* For each chain of variants, the bits of its preferences. Ends in 0. */
} Image;

typedef struct {
  const char *name, *place;
  int driver_version;
  const Argument *arguments; /* The parameters, then the results. */
  int argument_count, parameter_count;
  const Size *sizes;
  int size_count;
  const char *const *extent_texts;
  int extent_count, parameter_extent_count;
  Image *images; /* Oldest first. */
  int image_count;
  void (*find_extents)(Call *);
  texpr_status (*check_conditions)(Call *);
  int64_t (*workspace_bytes)(Call *), (*most_workspace_bytes)(Call *); /* The second is for smaller sizes too. */
} Program;

/* Each preference in a guard has a bit. Where that is set in `overruled`, `values` says whether it holds. */
typedef struct {
  uint64_t overruled, values;
} Choice;

/* One call of one of the stub's functions. Its arrays are on the caller's stack. */
struct Call {
  const Program *program;
  int64_t *sizes, *extents, *tensor_bytes;
  int overflow;
  int64_t workspace_bytes, multiprocessors;
  void *const *in, *const *out;
  void *workspace;
  Stream stream;
  Image *image;
  const Fault *fault; /* Null if no kernel checks an index. */
  int device;
  int has_launched;
  Choice choice;
  uint64_t *rehearsal; /* If not null, kernels are not launched, and this becomes a hash of those that would be. */
};

#define TRY(step)                          \
  do {                                     \
    texpr_status outcome = (step);         \
    if (outcome != TEXPR_OK) return outcome; \
  } while (0)

/* ---- Messages. */

static __thread char message[1024];

__attribute__((format(printf, 1, 0))) static void append_list(const char *format, va_list values) {
  size_t used = strlen(message);
  vsnprintf(message + used, sizeof message - used, format, values);
}

__attribute__((format(printf, 1, 2))) static void append(const char *format, ...) {
  va_list values;
  va_start(values, format);
  append_list(format, values);
  va_end(values);
}

__attribute__((format(printf, 3, 4))) static texpr_status fail(texpr_status status, const char *place,
                                                               const char *format, ...) {
  va_list values;
  message[0] = 0;
  append("%s: error: ", place);
  va_start(values, format);
  append_list(format, values);
  va_end(values);
  return status;
}

/* Adds each size's value and origin to the message, and passes `status` on. */
static texpr_status with_sizes(const Call *call, texpr_status status) {
  for (int i = 0; i < call->program->size_count; i++) {
    const Size *size = &call->program->sizes[i];
    const Argument *from = &call->program->arguments[size->argument];
    append("%s%s = %lld", i ? ", " : "\nnote: ", size->name, (long long)call->sizes[i]);
    if (from->passing != PASS_SIZE) append(" (dimension %d of `%s`)", size->dimension, from->name);
  }
  return status;
}

static texpr_status refuse_overflow(const Call *call, const char *what) {
  return with_sizes(call, fail(TEXPR_INVALID_ARGUMENT, call->program->place,
                               "the sizes are too large: %s does not fit in 64 bits", what));
}

OPTIONAL texpr_status refuse_condition(const Call *call, const char *place, const char *text) {
  if (call->overflow) return refuse_overflow(call, "a condition's value");
  return with_sizes(call, fail(TEXPR_INVALID_ARGUMENT, place, "the condition `%s` does not hold", text));
}

static texpr_status refuse_null(const Call *call, const char *name) {
  return fail(TEXPR_INVALID_ARGUMENT, call->program->name, "`%s` is a null pointer", name);
}

/* ---- Shapes. None of this needs a driver. */

static texpr_status find_extents(Call *call) {
  const Program *program = call->program;
  for (int i = 0; i < program->size_count; i++) {
    const Size *size = &program->sizes[i];
    if (call->sizes[i] < 0)
      return with_sizes(call, fail(TEXPR_INVALID_ARGUMENT, program->arguments[size->argument].place,
                                   "the size `%s` cannot be negative", size->name));
    if (call->sizes[i] > INT64_C(1) << MAX_SIZE_BITS)
      return with_sizes(call, fail(TEXPR_INVALID_ARGUMENT, program->arguments[size->argument].place,
                                   "the size `%s` is too large: the limit is 2^%d", size->name, MAX_SIZE_BITS));
  }
  program->find_extents(call);
  return call->overflow ? refuse_overflow(call, "a dimension") : TEXPR_OK;
}

static texpr_status compare_shapes(const Call *call, const int64_t *shapes) {
  const Program *program = call->program;
  for (int i = 0; i < program->parameter_count; i++) {
    const Argument *argument = &program->arguments[i];
    for (int at = argument->first; at < argument->first + argument->count; at++) {
      if (shapes[at] == call->extents[at]) continue;
      const char *text = program->extent_texts[at];
      fail(TEXPR_INVALID_ARGUMENT, argument->place, "dimension %d of `%s` is %lld, but must be %s%s%lld",
           at - argument->first, argument->name, (long long)shapes[at], text, *text ? " = " : "",
           (long long)call->extents[at]);
      return *text ? with_sizes(call, TEXPR_INVALID_ARGUMENT) : TEXPR_INVALID_ARGUMENT;
    }
  }
  return TEXPR_OK;
}

static texpr_status find_tensor_bytes(Call *call) {
  for (int i = 0; i < call->program->argument_count; i++) {
    const Argument *argument = &call->program->arguments[i];
    int64_t bytes = argument->passing == PASS_SIZE ? 0 : argument->element_bytes;
    int overflow = 0, is_empty = 0;
    for (int at = argument->first; at < argument->first + argument->count; at++) {
      bytes = checked_mul(bytes, call->extents[at], &overflow);
      is_empty |= call->extents[at] == 0;
    }
    if (overflow && !is_empty)
      return with_sizes(call, fail(TEXPR_INVALID_ARGUMENT, argument->place,
                                   "`%s` is too large: its size in bytes does not fit in 64 bits", argument->name));
    call->tensor_bytes[i] = argument->is_packed ? bytes / 2 : bytes;
  }
  return TEXPR_OK;
}

/* Whether the caller gives it. The others come from data. */
static int is_given(const Program *program, int size) {
  return size < program->size_count && program->sizes[size].argument < program->parameter_count;
}

/* Works out every size, extent and byte count from `shapes`, and refuses those that cannot be. */
static texpr_status measure(Call *call, const int64_t *shapes) {
  const Program *program = call->program;
  if (!shapes && is_given(program, 0)) return refuse_null(call, "shapes");
  for (int i = 0; is_given(program, i); i++) {
    const Size *size = &program->sizes[i];
    int64_t given = shapes[program->arguments[size->argument].first + size->dimension];
    call->sizes[i] = checked_sub(given, size->offset, &call->overflow);
  }
  TRY(find_extents(call));
  if (shapes) TRY(compare_shapes(call, shapes));
  TRY(find_tensor_bytes(call));
  TRY(program->check_conditions(call));
  if (call->overflow) return refuse_overflow(call, "a condition's value");
  call->workspace_bytes = program->workspace_bytes(call);
  return call->overflow ? refuse_overflow(call, "the size of the workspace") : TEXPR_OK;
}

static texpr_status copy_extents(const Call *call, int first, int end, int64_t *to, const char *name) {
  if (!to && first < end) return refuse_null(call, name);
  for (int at = first; at < end; at++) to[at - first] = call->extents[at];
  return TEXPR_OK;
}

static texpr_status stub_input_shapes(Call *call, const int64_t *sizes, int64_t *shapes) {
  if (!sizes && is_given(call->program, 0)) return refuse_null(call, "sizes");
  for (int i = 0; is_given(call->program, i); i++) call->sizes[i] = sizes[i];
  TRY(find_extents(call));
  return copy_extents(call, 0, call->program->parameter_extent_count, shapes, "shapes");
}

OPTIONAL texpr_status stub_output_shapes(Call *call, const int64_t *shapes, int64_t *out_shapes) {
  const Program *program = call->program;
  TRY(measure(call, shapes));
  return copy_extents(call, program->parameter_extent_count, program->extent_count, out_shapes, "out_shapes");
}

OPTIONAL texpr_status stub_workspace_exact(Call *call, const int64_t *shapes, size_t *bytes) {
  if (!bytes) return refuse_null(call, "bytes");
  TRY(measure(call, shapes));
  *bytes = (size_t)call->workspace_bytes;
  return TEXPR_OK;
}

OPTIONAL texpr_status stub_workspace_bytes(Call *call, const int64_t *shapes, size_t *bytes) {
  TRY(stub_workspace_exact(call, shapes, bytes));
  *bytes = (size_t)call->program->most_workspace_bytes(call);
  return call->overflow ? refuse_overflow(call, "a workspace that serves all smaller shapes") : TEXPR_OK;
}

/* ---- Pointers. */

static int is_aligned(const void *pointer, int64_t bytes) { return (uintptr_t)pointer % (uintptr_t)bytes == 0; }

static int is_written(const Argument *argument) {
  return argument->passing == PASS_MUT || argument->passing == PASS_OUT;
}

static void *pointer_to(const Call *call, const Argument *argument) {
  void *const *pointers = is_written(argument) ? call->out : call->in;
  return pointers ? pointers[argument->slot] : NULL;
}

static int overlap(const void *a, int64_t a_bytes, const void *b, int64_t b_bytes) {
  uintptr_t a_start = (uintptr_t)a, b_start = (uintptr_t)b;
  if (!a_bytes || !b_bytes) return 0;
  return a_start <= b_start ? b_start - a_start < (uintptr_t)a_bytes : a_start - b_start < (uintptr_t)b_bytes;
}

static texpr_status check_tensor(const Call *call, int number) {
  const Argument *arguments = call->program->arguments, *tensor = &arguments[number];
  const void *pointer = pointer_to(call, tensor);
  int64_t bytes = call->tensor_bytes[number];
  if (!is_aligned(pointer, tensor->element_bytes))
    return fail(TEXPR_INVALID_ARGUMENT, tensor->place, "`%s` is not aligned to its elements of %d bytes", tensor->name,
                tensor->element_bytes);
  if (overlap(pointer, bytes, call->workspace, call->workspace_bytes))
    return fail(TEXPR_INVALID_ARGUMENT, tensor->place, "the workspace overlaps `%s`", tensor->name);
  for (int i = 0; i < number; i++) {
    const Argument *other = &arguments[i];
    if (other->passing == PASS_SCALAR || other->passing == PASS_SIZE) continue;
    if (!is_written(tensor) && !is_written(other)) continue;
    if (overlap(pointer, bytes, pointer_to(call, other), call->tensor_bytes[i]))
      return fail(TEXPR_INVALID_ARGUMENT, tensor->place, "the output `%s` overlaps `%s`",
                  (is_written(tensor) ? tensor : other)->name, (is_written(tensor) ? other : tensor)->name);
  }
  return TEXPR_OK;
}

static texpr_status check_pointers(const Call *call) {
  const Program *program = call->program;
  if (call->workspace_bytes && !call->workspace)
    return fail(TEXPR_INVALID_ARGUMENT, program->name, "the workspace is a null pointer, but %lld bytes are needed",
                (long long)call->workspace_bytes);
  if (call->workspace_bytes && !is_aligned(call->workspace, WORKSPACE_ALIGNMENT))
    return fail(TEXPR_INVALID_ARGUMENT, program->name, "the workspace is not aligned to %d bytes",
                (int)WORKSPACE_ALIGNMENT);
  for (int i = 0; i < program->argument_count; i++) {
    const Argument *argument = &program->arguments[i];
    if (argument->passing == PASS_SIZE) continue;
    if (!(is_written(argument) ? call->out : call->in)) return refuse_null(call, is_written(argument) ? "out" : "in");
    if (!call->tensor_bytes[i]) continue;
    if (!pointer_to(call, argument))
      return fail(TEXPR_INVALID_ARGUMENT, argument->place, "`%s` is a null pointer", argument->name);
    if (argument->passing != PASS_SCALAR) TRY(check_tensor(call, i));
  }
  return TEXPR_OK;
}

/* ---- Loading. A library and its kernels belong to no context, so only devices have state here. */

typedef struct {
  Image *image;
  int multiprocessors;
} Device;

/* The lock guards the first write of `driver`, of each device and of each image's handles. A thread that has seen a
 * device ready under the lock reads them all without it. A step that fails is tried again by the next call. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Driver driver;
static int driver_version;
static Device devices[MAX_DEVICES];
static __thread const Device *latest_device;

static texpr_status check_driver(const Call *call, const char *function, int result) {
  const char *name = NULL;
  if (!result) return TEXPR_OK;
  if (driver.cuGetErrorName(result, &name) || !name) name = "an unknown error";
  return fail(TEXPR_DRIVER_ERROR, call->program->name, "%s failed with %s (%d)", function, name, result);
}

#define DRIVE(function, arguments) TRY(check_driver(call, #function, driver.function arguments))

static texpr_status open_driver(const Call *call) {
  const Program *program = call->program;
  const char *missing = NULL;
  Driver found;
  int version = 0;
  if (driver.cuLaunchKernel) return TEXPR_OK;
  void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL), *symbol;
  if (!library) return fail(TEXPR_NO_DRIVER, program->name, "no CUDA driver was found: %s", dlerror());
  /* ISO C has no cast from an object pointer to a function pointer. */
#define LOOK_UP(name, parameters)                          \
  if (!(symbol = dlsym(library, #name))) missing = #name; \
  memcpy(&found.name, &symbol, sizeof symbol);
  DRIVER_FUNCTIONS(LOOK_UP)
  if (found.cuDriverGetVersion && !found.cuDriverGetVersion(&version) && version < program->driver_version)
    return fail(TEXPR_NO_DRIVER, program->name,
                "the CUDA driver is too old: it supports CUDA %d.%d, and this code needs %d.0\n"
                "help: update the driver, or build with --ptxas from an older toolkit",
                version / 1000, version % 1000 / 10, program->driver_version / 1000);
  if (missing) return fail(TEXPR_NO_DRIVER, program->name, "the CUDA driver is too old: it has no %s", missing);
  driver = found;
  driver_version = version;
  return TEXPR_OK;
}

static texpr_status choose_image(const Call *call, int major, int minor, Image **chosen) {
  const char *unbuilt = NULL;
  for (int i = call->program->image_count - 1; i >= 0; i--) {
    Image *image = &call->program->images[i];
    if (major != image->major || minor < image->minor || (minor > image->minor && !image->runs_on_later_minors))
      continue;
    *chosen = image;
    if (image->run) return TEXPR_OK;
    unbuilt = image->arch;
  }
  fail(TEXPR_NO_CODE, call->program->name, "there is no code for this GPU, of compute capability %d.%d", major, minor);
  if (unbuilt) append("\nhelp: build with --arch %s", unbuilt);
  else append("\nnote: it would need --arch sm_%d%d, which this version of TExpr does not have", major, minor);
  return TEXPR_NO_CODE;
}

static texpr_status prepare_device(const Call *call, int ordinal) {
  Device device = {NULL, 0};
  int major, minor;
  if (devices[ordinal].image) return TEXPR_OK;
  DRIVE(cuDeviceGetAttribute, (&major, CAPABILITY_MAJOR, ordinal));
  DRIVE(cuDeviceGetAttribute, (&minor, CAPABILITY_MINOR, ordinal));
  DRIVE(cuDeviceGetAttribute, (&device.multiprocessors, MULTIPROCESSOR_COUNT, ordinal));
  TRY(choose_image(call, major, minor, &device.image));
  Image *image = device.image;
  for (int i = 0; i < image->kernel_count; i++) {
    KernelEntry *kernel = &image->kernels[i];
    if (i && kernel->cubin == kernel[-1].cubin && !kernel->library) kernel->library = kernel[-1].library;
    if (!kernel->library) {
      Library library;
      DRIVE(cuLibraryLoadData, (&library, kernel->cubin, NULL, NULL, 0, NULL, NULL, 0));
      kernel->library = library;
    }
    if (!kernel->handle) {
      Kernel handle;
      DRIVE(cuLibraryGetKernel, (&handle, kernel->library, kernel->name));
      kernel->handle = handle;
    }
    if (kernel->shared_bytes)
      DRIVE(cuKernelSetAttribute, (MAX_DYNAMIC_SHARED, kernel->shared_bytes, kernel->handle, ordinal));
  }
  devices[ordinal] = device;
  return TEXPR_OK;
}

/* Finds the code for the device of this thread's current context, loading it if need be. */
static texpr_status select_image(Call *call) {
  texpr_status status = TEXPR_OK;
  int ordinal = 0;
  if (!latest_device) {
    pthread_mutex_lock(&lock);
    status = open_driver(call);
    pthread_mutex_unlock(&lock);
    TRY(status);
  }
  int result = driver.cuCtxGetDevice(&ordinal);
  if (result == NOT_INITIALIZED || result == INVALID_CONTEXT)
    return fail(TEXPR_DRIVER_ERROR, call->program->name,
                "this thread has no current CUDA context\nhelp: call cudaSetDevice or cuCtxSetCurrent first");
  TRY(check_driver(call, "cuCtxGetDevice", result));
  if (ordinal < 0 || ordinal >= MAX_DEVICES)
    return fail(TEXPR_DRIVER_ERROR, call->program->name, "device %d is beyond the %d that a stub can use", ordinal,
                (int)MAX_DEVICES);
  if (latest_device != &devices[ordinal]) {
    pthread_mutex_lock(&lock);
    status = prepare_device(call, ordinal);
    pthread_mutex_unlock(&lock);
    TRY(status);
    latest_device = &devices[ordinal];
  }
  call->device = ordinal;
  call->image = latest_device->image;
  call->multiprocessors = latest_device->multiprocessors;
  return TEXPR_OK;
}
