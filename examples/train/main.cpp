// Train a small transformer on a text file. A step is one replay of a graph, and only its loss comes back.
#include <charconv>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <random>

#include "../app/gpu.hpp"
#include "step.hpp"

static const std::size_t WIDTH = HEADS * HEAD;
static const float RATE = 3e-3f, SPREAD = 0.04f;

static std::vector<char> textIn(const char *path) {
  std::ifstream file(path, std::ios::binary);
  std::vector<char> text;
  char part[4096];
  while (file.read(part, sizeof part) || file.gcount()) text.insert(text.end(), part, part + file.gcount());
  if (!file.eof()) throw std::runtime_error(std::string(path) + " cannot be read");
  if (text.size() <= CONTEXT)
    throw std::runtime_error(std::string(path) + " needs more than " + std::to_string(CONTEXT) + " bytes");
  return text;
}

static void train(const std::vector<char> &text, int steps) {
  Gpu gpu;
  texpr::step::Program program;
  std::mt19937 random(1);
  float rate = RATE;
  void *in[] = {gpu.upload(text), &rate};

  // In the order of the parameters: the count of steps, then each tensor of weights and its moments. The loss is last.
  std::vector<void *> out = {gpu.upload(std::vector<std::int32_t>(1))};
  const std::size_t layers = LAYERS * 4 * WIDTH * WIDTH;
  for (std::size_t count : {256 * WIDTH, CONTEXT * WIDTH, layers, layers, layers}) {
    std::vector<float> weights(count);
    for (float &weight : weights) weight = SPREAD * (static_cast<float>(random()) * 0x1p-31f - 1);
    out.push_back(gpu.upload(weights));
    out.push_back(gpu.upload(std::vector<float>(2 * count)));
  }
  std::vector<float> loss(1);
  out.push_back(gpu.upload(loss));

  const std::int64_t sizes[] = {static_cast<std::int64_t>(text.size())};
  std::int64_t shapes[texpr::step::Program::shapeCount];
  if (texpr_step_input_shapes(sizes, shapes) != TEXPR_OK) throw std::runtime_error(texpr_step_error());
  char *workspace = gpu.allocate(program.getWorkspaceBytes(shapes));
  void *graph = gpu.capture([&](void *stream) { program.launch_program(shapes, in, out.data(), workspace, stream); });
  for (int step = 1; step <= steps; step++) {
    gpu.replay(graph);
    if (step > 10 && step % 100 && step < steps) continue;
    gpu.download(out.back(), loss);
    program.poll();
    std::printf("step %d: loss %.5f\n", step, loss[0]);
  }
}

int main(int argc, char **argv) {
  int steps = 0;
  const char *end = argc == 3 ? argv[2] + std::strlen(argv[2]) : nullptr;
  if (!end || std::from_chars(argv[2], end, steps).ptr != end || steps < 1) {
    std::fprintf(stderr, "usage: train TEXT STEPS\n");
    return 2;
  }
  try {
    train(textIn(argv[1]), steps);
  } catch (const std::exception &error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
}
