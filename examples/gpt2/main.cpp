// GPT-2 inference, whose only GPU code is gpt2.texpr. It continues a prompt, always with the likeliest token.
//
// The position and the tokens stay on the GPU, so one graph serves every step, and the host waits only at the end.
#include <algorithm>
#include <cstdio>
#include <fstream>
#include <string>
#include <vector>

#include "../app/command.hpp"
#include "../app/gpu.hpp"
#include "step.hpp"
#include "weights.hpp"

static const char USAGE[] =
    "usage: gpt2 [--logits FILE] [--repeats N] WEIGHTS COUNT TOKEN...\n"
    "Prints COUNT tokens that follow the given ones.\n"
    "  --logits FILE  also writes the logits of each step, as float32\n"
    "  --repeats N    then decodes N times more, and prints the median speed\n";

struct Request {
  std::string weights, logits;
  int count = 0, repeats = 0;
  std::vector<std::int32_t> prompt;

  // The last token is only chosen.
  std::size_t steps() const { return prompt.size() + count - 1; }
};

class Decoder {
 public:
  explicit Decoder(Weights &weights) : tokens_(weights.header.context + 1), logits_(weights.header.vocabulary) {
    const Weights::Header &model = weights.header;
    const std::int64_t sizes[] = {model.vocabulary, model.context, model.layers};
    std::int64_t shapes[texpr::step::Program::shapeCount];
    if (texpr_step_input_shapes(sizes, shapes) != TEXPR_OK) throw std::runtime_error(texpr_step_error());

    std::vector<void *> in;
    for (std::size_t count : weights.counts()) in.push_back(gpu_.upload(weights.next(count)));
    const std::size_t cacheBytes =
        sizeof(std::uint16_t) * model.layers * model.heads * model.context * Weights::headSize;
    tokensOnGpu_ = gpu_.allocate(tokens_.size() * sizeof tokens_[0]);
    positionOnGpu_ = gpu_.allocate(sizeof(std::int32_t));
    logitsOnGpu_ = gpu_.allocate(logits_.size() * sizeof logits_[0]);
    void *out[] = {gpu_.allocate(cacheBytes), gpu_.allocate(cacheBytes), tokensOnGpu_, positionOnGpu_, logitsOnGpu_};
    char *workspace = gpu_.allocate(program_.getWorkspaceBytes(shapes));
    program_.init();
    graph_ = gpu_.capture([&](void *stream) { program_.launch_program(shapes, in.data(), out, workspace, stream); });
  }

  void start(const std::vector<std::int32_t> &prompt) {
    std::fill(std::copy(prompt.begin(), prompt.end(), tokens_.begin()), tokens_.end(), -1);
    gpu_.write(tokensOnGpu_, tokens_);
    gpu_.write(positionOnGpu_, std::vector<std::int32_t>{0});
  }

  void step() { gpu_.replay(graph_); }

  // These two wait for the steps so far. A replay is no launch, so only `poll` tells of a bad index in it.
  const std::vector<float> &logits() {
    gpu_.download(logitsOnGpu_, logits_);
    program_.poll();
    return logits_;
  }

  const std::vector<std::int32_t> &tokens() {
    gpu_.download(tokensOnGpu_, tokens_);
    program_.poll();
    return tokens_;
  }

 private:
  Gpu gpu_;
  texpr::step::Program program_;
  std::vector<std::int32_t> tokens_;
  std::vector<float> logits_;
  void *tokensOnGpu_, *positionOnGpu_, *logitsOnGpu_, *graph_;
};

static Request parse(const std::vector<std::string> &words) {
  Request request;
  std::size_t at = 0;
  for (; at + 1 < words.size() && words[at].rfind("--", 0) == 0; at += 2) {
    if (words[at] == "--logits") request.logits = words[at + 1];
    else if (words[at] == "--repeats") request.repeats = numberIn(words[at + 1], 1);
    else throw UsageError("there is no option " + words[at]);
  }
  if (words.size() < at + 3) throw UsageError("it needs the weights, a count and at least one token");
  request.weights = words[at];
  request.count = numberIn(words[at + 1], 1);
  for (at += 2; at < words.size(); at++) request.prompt.push_back(numberIn(words[at], 0));
  return request;
}

static void check(const Request &request, const Weights::Header &model) {
  checkTokens(request.prompt, model.vocabulary);
  if (request.steps() >= model.context)
    throw std::runtime_error("the prompt's " + std::to_string(request.prompt.size()) + " tokens and " +
                             std::to_string(request.count) + " more do not fit the context of " +
                             std::to_string(model.context));
}

static void decode(Decoder &decoder, const Request &request) {
  std::ofstream file;
  if (!request.logits.empty()) file.open(request.logits, std::ios::binary);
  decoder.start(request.prompt);
  for (std::size_t step = 0; step < request.steps() && file; step++) {
    decoder.step();
    if (!file.is_open()) continue;
    const std::vector<float> &logits = decoder.logits();
    file.write(reinterpret_cast<const char *>(logits.data()), logits.size() * sizeof logits[0]).flush();
  }
  if (!file) throw std::runtime_error(request.logits + " cannot be written");
  const std::int32_t *chosen = decoder.tokens().data() + request.prompt.size();
  for (int n = 0; n < request.count; n++) std::printf("%d%c", chosen[n], n + 1 < request.count ? ' ' : '\n');
}

static double tokensPerSecond(Decoder &decoder, const Request &request) {
  const auto whole = [&] {
    decoder.start(request.prompt);
    for (std::size_t step = 0; step < request.steps(); step++) decoder.step();
    decoder.tokens();
  };
  return request.steps() / medianSeconds(request.repeats, [] {}, whole);
}

int main(int argc, char **argv) {
  return statusOf(USAGE, [&] {
    const Request request = parse({argv + 1, argv + argc});
    Weights weights(request.weights);
    check(request, weights.header);
    Decoder decoder(weights);
    decode(decoder, request);
    if (request.repeats) std::printf("%.1f tokens a second\n", tokensPerSecond(decoder, request));
  });
}
