/* Calls one entry point of a bundle's shared library on the stand-in driver.
 *
 *   texpr_sim_host DRIVER LIBRARY NAME WORKSPACE [sEXTENT | iADDRESS | vHEX_BYTES | oADDRESS]...
 *
 * The letters mark a shape, a tensor input, a scalar input and an output. A failure prints its message and gives 1.
 */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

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

static void make_context_current(void *driver) {
  int (*init)(unsigned) = found(dlsym(driver, "cuInit"));
  int (*retain)(void **, int) = found(dlsym(driver, "cuDevicePrimaryCtxRetain"));
  int (*set_current)(void *) = found(dlsym(driver, "cuCtxSetCurrent"));
  void *context;
  if (init(0) || retain(&context, 0) || set_current(context)) fail("the simulated driver did not start");
}

int main(int argc, char **argv) {
  if (argc < 5) fail("usage: texpr_sim_host DRIVER LIBRARY NAME WORKSPACE ARGUMENT...");
  /* Loaded first, it is the libcuda.so.1 that the stub finds. */
  make_context_current(found(dlopen(argv[1], RTLD_NOW)));
  void *library = found(dlopen(argv[2], RTLD_NOW));
  int (*launch)(const int64_t *, void *const *, void *const *, void *, void *) =
      entry_point(library, argv[3], "launch");
  int (*fault)(void *) = entry_point(library, argv[3], "fault");
  const char *(*error)(void) = entry_point(library, argv[3], "error");

  int64_t *shapes = zeros(argc, sizeof *shapes);
  void **inputs = zeros(argc, sizeof *inputs), **outputs = zeros(argc, sizeof *outputs);
  for (int i = 5, shape = 0, input = 0, output = 0; i < argc; i++) {
    const char *text = argv[i] + 1;
    if (argv[i][0] == 's') shapes[shape++] = strtoll(text, NULL, 10);
    else if (argv[i][0] == 'o') outputs[output++] = address(text);
    else inputs[input++] = argv[i][0] == 'i' ? address(text) : bytes(text);
  }
  if (launch(shapes, inputs, outputs, address(argv[4]), NULL) || fault(NULL)) fail(error());
  return 0;
}
