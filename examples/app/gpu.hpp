// A context, device memory and graphs, straight from the driver. An application that uses CUDA already has its own.
#pragma once

#include <dlfcn.h>

#include <cstddef>
#include <stdexcept>
#include <string>
#include <vector>

class Gpu {
 public:
  Gpu() : driver_(dlopen("libcuda.so.1", RTLD_NOW)) {
    if (!driver_) throw std::runtime_error("there is no CUDA driver; run this under `texpr sim`");
    void *context = nullptr;
    call("cuInit", 0u);
    call("cuDeviceGet", &device_, 0);
    call("cuDevicePrimaryCtxRetain", &context, device_);
    call("cuCtxSetCurrent", context);
  }
  Gpu(const Gpu &) = delete;
  Gpu &operator=(const Gpu &) = delete;

  // Releasing the context frees its memory.
  ~Gpu() { status("cuDevicePrimaryCtxRelease_v2", device_); }

  char *allocate(std::size_t bytes) {
    char *memory = nullptr;
    if (bytes) call("cuMemAlloc_v2", &memory, bytes);
    return memory;
  }

  char *zeros(std::size_t bytes) {
    char *memory = allocate(bytes);
    if (memory) call("cuMemsetD8_v2", memory, static_cast<unsigned char>(0), bytes);
    return memory;
  }

  template <class T>
  void write(void *memory, const std::vector<T> &values) {
    if (memory) call("cuMemcpyHtoD_v2", memory, values.data(), values.size() * sizeof(T));
  }

  template <class T>
  char *upload(const std::vector<T> &values) {
    char *memory = allocate(values.size() * sizeof(T));
    write(memory, values);
    return memory;
  }

  // Waits for what has been launched.
  template <class T>
  void download(const void *memory, std::vector<T> &values) {
    if (memory) call("cuMemcpyDtoH_v2", values.data(), memory, values.size() * sizeof(T));
  }

  // Gives `launch` a stream, and records what it launches there as a graph, which lasts as long as the context.
  template <class Launch>
  void *capture(Launch launch) {
    const int threadLocalMode = 1;
    void *stream = nullptr, *graph = nullptr, *executable = nullptr;
    call("cuStreamCreate", &stream, 0u);
    call("cuStreamBeginCapture_v2", stream, threadLocalMode);
    launch(stream);
    call("cuStreamEndCapture", stream, &graph);
    call("cuGraphInstantiateWithFlags", &executable, graph, 0ull);
    call("cuGraphDestroy", graph);
    call("cuStreamDestroy_v2", stream);
    return executable;
  }

  // On the default stream, like the copies.
  void replay(void *graph) { call("cuGraphLaunch", graph, static_cast<void *>(nullptr)); }

 private:
  template <class... Arguments>
  int status(const char *name, Arguments... arguments) {
    auto function = reinterpret_cast<int (*)(Arguments...)>(dlsym(driver_, name));
    return function ? function(arguments...) : -1;
  }

  template <class... Arguments>
  void call(const char *name, Arguments... arguments) {
    if (int error = status(name, arguments...))
      throw std::runtime_error(std::string(name) + " failed with status " + std::to_string(error));
  }

  void *driver_;
  int device_ = 0;
};
