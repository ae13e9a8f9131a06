// Uses both levels of the C++ Program on the mock driver.
#include <cstdio>
#include <cstring>

#include "idle.hpp"
#include "sweep.hpp"
extern "C" {
#include "mock_driver.h"
}

#define EXPECT(condition) \
  if (!(condition)) return std::printf("line %d: %s\n", __LINE__, #condition), 1

template <class Action>
static bool throws(const char *text, Action action) {
  try {
    action();
  } catch (const texpr::Error &error) {
    return error.status() == TEXPR_INVALID_ARGUMENT && std::strstr(error.what(), text);
  }
  return false;
}

static char *at(std::uintptr_t megabytes) { return reinterpret_cast<char *>(megabytes << 20); }

int main() {
  mock_use_device(0);
  float alpha = 0;
  void *in[] = {at(1), at(2), &alpha}, *out[] = {at(3), at(4)};

  texpr::idle::Program idle;
  std::int64_t bytes = -1;
  idle.getWorkspaceBytes(bytes);
  EXPECT(idle.getWorkspaceBytes() == 0 && bytes == 0);
  idle.launch_program(in, out, nullptr);
  idle.launch_program(in, out, nullptr, at(9));

  texpr::sweep::Program sweep;
  int shapes[] = {300, 16, 301, 5, 4}, outShapes[2];
  std::int64_t wide[] = {300, 1 << 30, 301, 1 << 20, 4}, wideOut[2];
  sweep.getOutputShapes(shapes, outShapes);
  sweep.getOutputShapes(wide, wideOut);
  EXPECT(outShapes[0] == 300 && outShapes[1] == 32 && wideOut[1] == std::int64_t(1) << 31);
  EXPECT(sweep.getWorkspaceBytes(shapes) == 6400 && sweep.getWorkspaceBytes(wide) == std::int64_t(1) << 48);
  sweep.launch_program(shapes, in, out, at(5));
  sweep.launch_program(static_cast<void *>(shapes), in, out, at(5), at(9));
  sweep.checkFault();
  EXPECT(mock.launches == 2 && mock.blocks == 3 && mock.stream == at(9));

  int large[] = {300, 1 << 30, 301, 1 << 20, 4};
  EXPECT(throws("2147483648 does not fit an int", [&] { sweep.getOutputShapes(large, outShapes); }));
  EXPECT(throws("does not fit an int", [&] { sweep.getWorkspaceBytes(large); }));
  EXPECT(throws("the workspace is a null pointer", [&] { sweep.launch_program(shapes, in, out, nullptr); }));
  EXPECT(throws("`shapes` is a null pointer", [&] { sweep.getWorkspaceBytes(static_cast<int *>(nullptr)); }));
}
