// Multiplies two matrices with `matmul` from ../matmul.texpr, and checks the result. It needs only a C++ compiler:
//
//     texpr build examples/matmul.texpr --fn matmul -o build/app
//     c++ -I build/app examples/app/main.cpp build/app/matmul.c -o build/app/product
//     build/app/product 200 264 136                            # on a GPU
//     texpr sim build/app -- build/app/product 20 26 13        # without one
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <vector>

#include "gpu.hpp"
#include "matmul.hpp"

// Small integers, so that the sums are exact in any order.
static std::vector<float> randomMatrix(int rows, int columns) {
  std::vector<float> values(static_cast<std::size_t>(rows) * columns);
  for (float &value : values) value = static_cast<float>(std::rand() % 17 - 8);
  return values;
}

static std::size_t countWrong(int n, int m, int k) {
  std::vector<float> a = randomMatrix(n, k), b = randomMatrix(k, m);
  Gpu gpu;

  texpr::matmul::Program program;
  int shapes[] = {n, k, k, m}, outShapes[2];
  program.getOutputShapes(shapes, outShapes);
  std::vector<float> c(static_cast<std::size_t>(outShapes[0]) * outShapes[1]);
  void *in[] = {gpu.upload(a), gpu.upload(b)}, *out[] = {gpu.allocate(c.size() * sizeof(float))};
  program.launch_program(shapes, in, out, gpu.allocate(program.getWorkspaceBytes(shapes)));
  program.checkFault();
  gpu.download(out[0], c);

  std::size_t wrong = 0;
  for (std::size_t at = 0; at < c.size(); at++) {
    float sum = 0;
    for (std::size_t step = 0; step < static_cast<std::size_t>(k); step++)
      sum += a[at / m * k + step] * b[step * m + at % m];
    wrong += c[at] != sum;
  }
  return wrong;
}

int main(int argc, char **argv) {
  int n = -1, m = -1, k = -1;
  if (argc == 4) n = std::atoi(argv[1]), m = std::atoi(argv[2]), k = std::atoi(argv[3]);
  if (n < 0 || m < 0 || k < 0) {
    std::fprintf(stderr, "usage: %s N M K\n", argv[0]);
    return 2;
  }
  try {
    std::size_t wrong = countWrong(n, m, k);
    std::printf("%d x %d x %d: %zu elements wrong\n", n, m, k, wrong);
    return wrong != 0;
  } catch (const std::exception &error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
