// Some sequences on the GPU: their pages, one launch for all their prompts, and one graph for every later token.
#pragma once

#include <numeric>

#include "decode.hpp"
#include "model.hpp"
#include "prefill.hpp"

using Tokens = std::vector<std::int32_t>;

struct Sampling {
  int topK = 50, seed = 0;
  float topP = 0.9f, temperature = 0.7f;
};

class Server {
 public:
  // It has room for `count` more tokens after each prompt.
  Server(const Model &model, const std::vector<Tokens> &prompts, std::size_t count, const Sampling &sampling)
      : prompts_(prompts), count_(count), sampling_(sampling), epsilon_(model.epsilon) {
    Tokens packed, start{0};
    std::int64_t pool = 0;
    for (const Tokens &prompt : prompts) {
      packed.insert(packed.end(), prompt.begin(), prompt.end());
      start.push_back(packed.size());
      pool += pagesFor(prompt, count);
      mostPages_ = std::max(mostPages_, pagesFor(prompt, count));
    }
    const std::int64_t layers = model.layers, batch = prompts.size(), most = mostPages_, tokens = packed.size();
    const std::int64_t topK = std::min<std::size_t>(sampling.topK, model.vocabulary);
    const std::int64_t prefillSizes[] = {layers, batch, most, tokens, pool, topK};
    const std::int64_t decodeSizes[] = {layers, batch, most, pool, topK};
    std::int64_t shapes[texpr::decode::Program::shapeCount];
    if (texpr_prefill_input_shapes(prefillSizes, prefillShapes_)) throw std::runtime_error(texpr_prefill_error());
    if (texpr_decode_input_shapes(decodeSizes, shapes)) throw std::runtime_error(texpr_decode_error());
    workspace_ = gpu_.allocate(std::max(prefill_.getWorkspaceExact(prefillShapes_), decode_.getWorkspaceExact(shapes)));

    std::vector<std::uint64_t> seeds(batch);
    std::iota(seeds.begin(), seeds.end(), sampling.seed);
    pages_.resize(batch * mostPages_), text_.resize(batch * (mostPages_ * pageTokens_ + 1));
    logits_.resize(batch * model.vocabulary);
    in_ = model.upload(gpu_);
    in_.insert(in_.end(), {&epsilon_, gpu_.upload(model.frequencies), &sampling_.topP, &sampling_.temperature,
                           gpu_.upload(seeds), pagesOnGpu_ = gpu_.upload(pages_)});
    in_.insert(in_.end(), {gpu_.upload(packed), gpu_.upload(start)});  // Only `prefill` takes these.
    const std::size_t cacheBytes = sizeof(std::uint16_t) * layers * pool * model.groups * pageTokens_ * model.headSize;
    out_ = {gpu_.zeros(cacheBytes), gpu_.zeros(cacheBytes), textOnGpu_ = gpu_.upload(text_),
            gpu_.upload(Tokens(batch)), logitsOnGpu_ = gpu_.upload(logits_)};
    decode_.init();
    graph_ = gpu_.capture([&](void *stream) { decode_.launch_program(shapes, in_.data(), out_.data(), workspace_, stream); });
  }

  // Starts afresh, and chooses each sequence's first token.
  void prefill() {
    std::fill(pages_.begin(), pages_.end(), -1);
    takenPages_ = 0, chosen_ = 0;
    grow();
    prefill_.launch_program(prefillShapes_, in_.data(), out_.data(), workspace_);
    chosen_ = 1;
  }

  // Chooses one more for each. The host waits only to hand out pages.
  void decode() {
    if (chosen_ % pageTokens_ == 0) grow();
    gpu_.replay(graph_);
    chosen_++;
  }

  // These two wait for the steps so far.
  const std::vector<float> &logits() {
    fetch(logitsOnGpu_, logits_);
    return logits_;
  }

  std::vector<Tokens> chosen() {
    fetch(textOnGpu_, text_);
    std::vector<Tokens> all;
    for (const Tokens &prompt : prompts_) {
      const auto first = text_.begin() + all.size() * (text_.size() / prompts_.size()) + prompt.size();
      all.emplace_back(first, first + chosen_);
    }
    return all;
  }

 private:
  // The kernels' PAGE. The last but one of the shapes is the length of `text`.
  static std::size_t pageTokens() {
    const std::int64_t sizes[] = {1, 1, 1, 1, 1};
    std::int64_t shapes[texpr::decode::Program::shapeCount];
    if (texpr_decode_input_shapes(sizes, shapes)) throw std::runtime_error(texpr_decode_error());
    return std::end(shapes)[-2] - 1;
  }

  // The last token is only chosen, and takes no place in the cache.
  std::size_t pagesFor(const Tokens &prompt, std::size_t count) const {
    return (prompt.size() + count - 1 + pageTokens_ - 1) / pageTokens_;
  }

  // Gives each sequence what it needs for a page's worth of steps, so the pages of one do not lie together.
  void grow() {
    for (std::size_t sequence = 0; sequence < prompts_.size(); sequence++) {
      const auto own = pages_.begin() + sequence * mostPages_;
      const auto end = own + pagesFor(prompts_[sequence], std::min(count_, chosen_ + pageTokens_));
      std::generate(std::find(own, end, -1), end, [&] { return takenPages_++; });
    }
    gpu_.write(pagesOnGpu_, pages_);
  }

  // A replay is no launch, so only `poll` tells of a bad index in it.
  template <class T>
  void fetch(const void *memory, std::vector<T> &values) {
    gpu_.download(memory, values);
    prefill_.poll();
    decode_.poll();
  }

  Gpu gpu_;
  texpr::prefill::Program prefill_;
  texpr::decode::Program decode_;
  const std::vector<Tokens> prompts_;
  const std::size_t count_, pageTokens_ = pageTokens();
  Sampling sampling_;
  float epsilon_;
  std::size_t mostPages_ = 0, takenPages_ = 0, chosen_ = 0;
  std::int64_t prefillShapes_[texpr::prefill::Program::shapeCount];
  std::vector<void *> in_, out_;
  Tokens pages_, text_;
  std::vector<float> logits_;
  char *workspace_;
  void *pagesOnGpu_, *textOnGpu_, *logitsOnGpu_, *graph_;
};
