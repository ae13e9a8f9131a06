// Calls `select` with an allocator that fails at each request in turn, by giving null and by throwing.
#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <new>
#include <set>

#include "select.hpp"

#define EXPECT(condition) ((condition) ? (void)0 : (std::printf("line %d\n", __LINE__), std::exit(1)))

template <class... Arguments>
static void drive(const char *name, Arguments... arguments) {
  static void *driver = dlopen("libcuda.so.1", RTLD_NOW);
  EXPECT(!reinterpret_cast<int (*)(Arguments...)>(dlsym(driver, name))(arguments...));
}

struct Allocator {
  std::set<char *> live;
  int successes = -1;
  bool throws = false;

  char *alloc(int bytes) {
    if (successes-- == 0) return throws ? throw std::bad_alloc() : nullptr;
    char *pointer;
    drive("cuMemAlloc_v2", &pointer, static_cast<std::size_t>(bytes));
    return *live.insert(pointer).first;
  }

  void free(char *pointer) {
    EXPECT(live.erase(pointer));
    drive("cuMemFree_v2", pointer);
  }
};

int main() {
  void *context, *stream, *graph;
  drive("cuInit", 0u);
  drive("cuDevicePrimaryCtxRetain", &context, 0);
  drive("cuCtxSetCurrent", context);
  drive("cuStreamCreate", &stream, 0u);
  const float x[] = {1, 2, 3, 4};
  const bool keep[] = {false, true, false, true};
  Allocator own;
  void *in[] = {own.alloc(sizeof x), own.alloc(sizeof keep)}, *out[1];
  drive("cuMemcpyHtoD_v2", in[0], x, sizeof x);
  drive("cuMemcpyHtoD_v2", in[1], keep, sizeof keep);
  int shapes[] = {4, 4}, outShapes[1];
  texpr::select::Program program;

  for (bool throws : {false, true}) {
    for (int successes = 0;; successes++) {
      Allocator allocator;
      allocator.successes = successes;
      allocator.throws = throws;
      out[0] = &allocator;
      try {
        program.launch_program(&allocator, shapes, in, out, outShapes, stream);
        float y[2];
        drive("cuMemcpyDtoH_v2", y, out[0], sizeof y);
        EXPECT(successes > 1 && outShapes[0] == 2 && y[0] == 2 && y[1] == 4);
        allocator.free(static_cast<char *>(out[0]));
        EXPECT(allocator.live.empty());
        break;
      } catch (const texpr::Error &error) {
        EXPECT(!throws && error.status() == TEXPR_OUT_OF_MEMORY && std::strstr(error.what(), "cannot allocate"));
      } catch (const std::bad_alloc &) {
        EXPECT(throws);
      }
      EXPECT(allocator.live.empty() && !out[0]);
    }
  }

  const auto refuses = [&](const char *text) {
    Allocator allocator;
    try {
      program.launch_program(&allocator, shapes, in, out, outShapes, stream);
    } catch (const texpr::Error &error) {
      return allocator.successes == -1 && std::strstr(error.what(), text);
    }
    return false;
  };
  drive("cuStreamBeginCapture_v2", stream, 0);
  EXPECT(refuses("being captured"));
  drive("cuStreamEndCapture", stream, &graph);
  in[1] = nullptr;
  EXPECT(refuses("`keep` is a null pointer"));
  shapes[1] = 5;
  EXPECT(refuses("must be N = 4"));
}
