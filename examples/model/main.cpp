// Classify one white image with an imported model. The argument is its .safetensors file.
#include <cstdio>

#include "../app/gpu.hpp"
#include "classifier.hpp"

int main(int count, char **words) try {
  Gpu gpu;
  texpr::classifier::Program model;
  char *weights = gpu.allocate(model.getWeightsBytes());
  model.loadWeights(count > 1 ? words[1] : "classifier.safetensors", weights);

  const int batch = 1;
  std::vector<float> scores(batch * 4);
  char *images = gpu.upload(std::vector<float>(batch * 3 * 16 * 16, 1.0f)), *out = gpu.upload(scores);
  model.run(batch, (float *)images, weights, (float *)out, gpu.allocate(model.getWorkspaceFor(batch)));

  gpu.download(out, scores);
  std::printf("%.3f %.3f %.3f %.3f\n", scores[0], scores[1], scores[2], scores[3]);
} catch (const std::exception &error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
