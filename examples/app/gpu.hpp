// A context and device memory, straight from the driver. An application that uses CUDA already has its own.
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

  char *upload(const std::vector<float> &values) {
    char *memory = allocate(values.size() * sizeof(float));
    if (memory) call("cuMemcpyHtoD_v2", memory, values.data(), values.size() * sizeof(float));
    return memory;
  }

  void download(const void *memory, std::vector<float> &values) {
    if (memory) call("cuMemcpyDtoH_v2", values.data(), memory, values.size() * sizeof(float));
  }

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
