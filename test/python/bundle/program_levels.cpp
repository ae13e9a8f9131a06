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

template <class Integer>
static int takes_shapes_of() {
  float alpha = 0;
  void *in[] = {at(1), at(2), &alpha}, *out[] = {at(3), at(4)};
  texpr::sweep::Program sweep;
  Integer shapes[] = {100, 16, 101, 5, 4}, outShapes[2];
  int before = mock.launches;
  sweep.getOutputShapes(shapes, outShapes);
  EXPECT(outShapes[0] == 100 && outShapes[1] == 32);
  EXPECT(sweep.getWorkspaceBytes(shapes) == 6400 && sweep.getWorkspaceExact(shapes) == 6400);
  sweep.launch_program(shapes, in, out, at(5));
  sweep.tune(shapes, in, out, at(5));
  sweep.poll();
  EXPECT(mock.launches == before + 1 && mock.map_extents[0] == 16 && mock.map_extents[1] == 100);
  shapes[1] = static_cast<Integer>(-8);
  EXPECT(sizeof(Integer) < 8 || throws("cannot be negative", [&] { sweep.launch_program(shapes, in, out, at(5)); }));
  return 0;
}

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
  return takes_shapes_of<std::size_t>() || takes_shapes_of<long long>() || takes_shapes_of<unsigned>() ||
         takes_shapes_of<short>() || takes_shapes_of<unsigned char>() || takes_shapes_of<std::int64_t>();
}
