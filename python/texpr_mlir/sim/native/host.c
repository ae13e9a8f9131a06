/* Calls one entry point of a bundle's shared library on the stand-in driver.
 *
 *   texpr_sim_host DRIVER LIBRARY NAME WORKSPACE [sEXTENT | iADDRESS | vHEX_BYTES | oADDRESS | rBYTES,RANK]...
 *
 * The letters mark a shape, a tensor input, a scalar input and an output. A failure prints its message and gives 1.
 * If WORKSPACE is `allocate`, the shapes depend on data. Each `r` is then a result, whose shape and bytes are printed.
 */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_RANK = 64 };

static void *driver;
static int allocations; /* That have not been freed. */

static int fail(const char *message) {
  fputs(message, stdout);
  exit(1);
}

static void *found(void *pointer) {
  if (!pointer) fail(dlerror());
  return pointer;
}

static void *zeros(size_t count, size_t size_bytes) {
  void *memory = calloc(count, size_bytes);
  if (!memory) fail("out of memory");
  return memory;
}

static void *entry_point(void *library, const char *name, const char *suffix) {
  char *symbol = zeros(strlen(name) + strlen(suffix) + sizeof "texpr__", 1);
  sprintf(symbol, "texpr_%s_%s", name, suffix);
  return found(dlsym(library, symbol));
}

static void *address(const char *text) { return (void *)(uintptr_t)strtoull(text, NULL, 10); }

static void *bytes(const char *hex) {
  unsigned char *value = zeros(strlen(hex) / 2 + 1, 1);
  for (size_t i = 0; hex[2 * i]; i++) sscanf(hex + 2 * i, "%2hhx", &value[i]);
  return value;
}

static void make_context_current(void) {
  int (*init)(unsigned) = found(dlsym(driver, "cuInit"));
  int (*retain)(void **, int) = found(dlsym(driver, "cuDevicePrimaryCtxRetain"));
  int (*set_current)(void *) = found(dlsym(driver, "cuCtxSetCurrent"));
  void *context;
  if (init(0) || retain(&context, 0) || set_current(context)) fail("the simulated driver did not start");
}

static void *allocate(void *context, size_t size_bytes) {
  int (*call)(void **, size_t) = found(dlsym(driver, "cuMemAlloc_v2"));
  void *pointer = context;
  if (call(&pointer, size_bytes)) return NULL;
  allocations++;
  return pointer;
}

static void release(void *context, void *pointer) {
  int (*call)(void *) = found(dlsym(driver, "cuMemFree_v2"));
  (void)context;
  if (call(pointer)) fail("the stub freed what it had not allocated");
  allocations--;
}

/* Gives the first entry of the next result's shape. */
static const int64_t *print_result(const char *text, const int64_t *shape, void *pointer) {
  int (*read)(void *, void *, size_t) = found(dlsym(driver, "cuMemcpyDtoH_v2"));
  size_t size_bytes, rank;
  sscanf(text, "%zu,%zu", &size_bytes, &rank);
  for (size_t i = 0; i < rank; i++) size_bytes *= (size_t)shape[i];
  void *contents = zeros(size_bytes + 1, 1);
  if (size_bytes && read(contents, pointer, size_bytes)) fail("a result cannot be read");
  fwrite(shape, sizeof *shape, rank, stdout);
  fwrite(contents, 1, size_bytes, stdout);
  release(NULL, pointer);
  return shape + rank;
}

int main(int argc, char **argv) {
  if (argc < 5) fail("usage: texpr_sim_host DRIVER LIBRARY NAME WORKSPACE ARGUMENT...");
  /* Loaded first, it is the libcuda.so.1 that the stub finds. */
  driver = found(dlopen(argv[1], RTLD_NOW));
  make_context_current();
  void *library = found(dlopen(argv[2], RTLD_NOW));
  int (*fault)(void *) = entry_point(library, argv[3], "fault");
  const char *(*error)(void) = entry_point(library, argv[3], "error");

  int64_t *shapes = zeros(argc, sizeof *shapes);
  void **inputs = zeros(argc, sizeof *inputs), **outputs = zeros(argc, sizeof *outputs);
  int output = 0;
  for (int i = 5, shape = 0, input = 0; i < argc; i++) {
    const char *text = argv[i] + 1;
    if (argv[i][0] == 'r') continue;
    if (argv[i][0] == 's') shapes[shape++] = strtoll(text, NULL, 10);
    else if (argv[i][0] == 'o') outputs[output++] = address(text);
    else inputs[input++] = argv[i][0] == 'i' ? address(text) : bytes(text);
  }
  if (strcmp(argv[4], "allocate")) {
    int (*launch)(const int64_t *, void *const *, void *const *, void *, void *) =
        entry_point(library, argv[3], "launch");
    return launch(shapes, inputs, outputs, address(argv[4]), NULL) || fault(NULL) ? fail(error()) : 0;
  }
  int (*launch)(const void *, const int64_t *, void *const *, void **, int64_t *, void *) =
      entry_point(library, argv[3], "launch_with");
  const void *allocator[] = {allocate, release, NULL};
  int64_t *out_shapes = zeros(argc * MAX_RANK, sizeof *out_shapes);
  if (launch(allocator, shapes, inputs, outputs, out_shapes, NULL))
    fail(allocations ? "the stub failed, and did not free its memory" : error());
  if (fault(NULL)) fail(error());
  const int64_t *shape = out_shapes;
  for (int i = 5; i < argc; i++)
    if (argv[i][0] == 'r') shape = print_result(argv[i] + 1, shape, outputs[output++]);
  return allocations ? fail("the stub did not free its memory") : 0;
}
