// GPT-2 inference, whose only GPU code is gpt2.texpr. It continues a prompt, always with the likeliest token.
//
// The position and the tokens stay on the GPU, so one graph serves every step, and the host waits only at the end.
#include <algorithm>
#include <charconv>
#include <chrono>
#include <cstdio>
#include <fstream>
#include <string>
#include <vector>

#include "../app/gpu.hpp"
#include "step.hpp"
#include "weights.hpp"

static const char USAGE[] =
    "usage: gpt2 [--logits FILE] [--repeats N] WEIGHTS COUNT TOKEN...\n"
    "Prints COUNT tokens that follow the given ones.\n"
    "  --logits FILE  also writes the logits of each step, as float32\n"
    "  --repeats N    then decodes N times more, and prints the median speed\n";

struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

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

static int numberIn(const std::string &word, int least) {
  int number = 0;
  auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), number);
  if (error != std::errc() || end != word.data() + word.size() || number < least)
    throw UsageError("`" + word + "` is not a whole number from " + std::to_string(least) + " to 2147483647");
  return number;
}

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
  for (std::uint32_t token : request.prompt)
    if (token >= model.vocabulary)
      throw std::runtime_error("there is no token " + std::to_string(token) + ": the model has " +
                               std::to_string(model.vocabulary) + ", from 0");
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

static double medianSeconds(Decoder &decoder, const Request &request) {
  std::vector<double> seconds;
  for (int repeat = 0; repeat < request.repeats; repeat++) {
    const auto start = std::chrono::steady_clock::now();
    decoder.start(request.prompt);
    for (std::size_t step = 0; step < request.steps(); step++) decoder.step();
    decoder.tokens();
    seconds.push_back(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  std::sort(seconds.begin(), seconds.end());
  return seconds[seconds.size() / 2];
}

int main(int argc, char **argv) {
  try {
    const Request request = parse({argv + 1, argv + argc});
    Weights weights(request.weights);
    check(request, weights.header);
    Decoder decoder(weights);
    decode(decoder, request);
    if (request.repeats) std::printf("%.1f tokens a second\n", request.steps() / medianSeconds(decoder, request));
  } catch (const UsageError &error) {
    std::fprintf(stderr, "error: %s\n%s", error.what(), USAGE);
    return 2;
  } catch (const std::exception &error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
}
