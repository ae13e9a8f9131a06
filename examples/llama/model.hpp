// A model's folder, as the hub has it, and the parameters that llama.texpr takes from it.
#pragma once

#include <iterator>

#include "../app/gpu.hpp"
#include "safetensors.hpp"

class Model {
 public:
  std::size_t width, hidden, heads, groups, headSize, vocabulary, layers, context;
  float epsilon;
  std::vector<float> frequencies;  // Of the rotary embedding.

  // It reads no weights yet, but refuses a model that llama.texpr would get wrong.
  explicit Model(const std::filesystem::path &folder) : path_(folder / "config.json"), config_(config()), tensors_(folder) {
    need("model_type", "llama");
    need("hidden_act", "silu");
    need("attention_bias", "false");
    need("mlp_bias", "false");
    width = size("hidden_size"), hidden = size("intermediate_size"), heads = size("num_attention_heads");
    groups = size("num_key_value_heads", heads), headSize = size("head_dim", width / heads);
    vocabulary = size("vocab_size"), layers = size("num_hidden_layers"), context = size("max_position_embeddings");
    epsilon = positive(config_, "rms_norm_eps", 1e-6);
    std::string sizes;
    for (auto [name, n] : {std::pair{"C", width}, {",F", hidden}, {",H", heads}, {",G", groups}, {",D", headSize}, {",V", vocabulary}})
      sizes += name + ("=" + std::to_string(n));
    if (sizes != SIZES) refuse("is for other sizes than this program; configure it with -DSIZES=" + sizes);
    findFrequencies();
    for (const Parameter &parameter : parameters())
      for (const Piece &piece : parameter) {
        tensors_.check(piece.name, piece.shape);
        if (!piece.gain.empty()) tensors_.check(piece.gain, {width});
      }
  }

  // In the order of the entry points' parameters. A tied matrix is there once.
  std::vector<void *> upload(Gpu &gpu) const {
    std::vector<void *> pointers;
    for (const Parameter &parameter : parameters()) {
      const bool isTied = !pointers.empty() && parameter[0].name == embedding;
      pointers.push_back(isTied ? pointers[0] : gpu.upload(joined(parameter)));
    }
    return pointers;
  }

 private:
  struct Piece {
    std::string name;
    Safetensors::Shape shape;
    std::string gain;  // Of the norm before it, if there is one.
  };
  using Parameter = std::vector<Piece>;

  static constexpr const char *embedding = "model.embed_tokens.weight";
  static constexpr double mostOfASize = 1 << 24;

  std::vector<Parameter> parameters() const {
    Parameter qkv, join, gate, up, down;
    for (std::size_t layer = 0; layer < layers; layer++) {
      const auto own = [&](const char *part) { return "model.layers." + std::to_string(layer) + "." + part + ".weight"; };
      const std::string first = own("input_layernorm"), second = own("post_attention_layernorm");
      qkv.push_back({own("self_attn.q_proj"), {heads * headSize, width}, first});
      qkv.push_back({own("self_attn.k_proj"), {groups * headSize, width}, first});
      qkv.push_back({own("self_attn.v_proj"), {groups * headSize, width}, first});
      join.push_back({own("self_attn.o_proj"), {width, heads * headSize}, ""});
      gate.push_back({own("mlp.gate_proj"), {hidden, width}, second});
      up.push_back({own("mlp.up_proj"), {hidden, width}, second});
      down.push_back({own("mlp.down_proj"), {width, hidden}, ""});
      tensors_.check(down.back().name, down.back().shape);  // At once, however many layers it claims.
    }
    const char *last = config_["tie_word_embeddings"].text == "true" ? embedding : "lm_head.weight";
    return {{{embedding, {vocabulary, width}, ""}}, qkv, join, gate, up, down,
            {{"model.norm.weight", {width}, ""}}, {{last, {vocabulary, width}, ""}}};
  }

  std::vector<std::uint16_t> joined(const Parameter &parameter) const {
    std::vector<std::uint16_t> all;
    for (const Piece &piece : parameter) {
      const std::vector<float> values = tensors_.read(piece.name, piece.shape);
      const std::vector<float> gain = piece.gain.empty() ? std::vector<float>{1} : tensors_.read(piece.gain, {width});
      for (std::size_t row = 0; row < values.size(); row += gain.size())
        for (std::size_t n = 0; n < gain.size(); n++) all.push_back(toBf16(values[row + n] * gain[n]));
    }
    return all;
  }

  static std::uint16_t toBf16(float value) {
    std::uint32_t bits;
    std::memcpy(&bits, &value, sizeof bits);
    return std::isnan(value) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  }

  // Llama 3 slows those that turn only a few times in the context that it was first trained on.
  void findFrequencies() {
    const Json &rope = config_[config_["rope_parameters"].isNull() ? "rope_scaling" : "rope_parameters"];
    const std::string &type = rope[rope["rope_type"].isNull() ? "type" : "rope_type"].text;
    if (type != "null" && type != "default" && type != "llama3") refuse("has a rotary embedding of the type " + type);
    const double theta = positive(rope, "rope_theta", positive(config_, "rope_theta", 10000));
    for (std::size_t n = 0; n < headSize / 2; n++) {
      double frequency = std::pow(theta, -2.0 * n / headSize);
      if (type == "llama3") {
        const double turns = positive(rope, "original_max_position_embeddings") * frequency / (2 * std::acos(-1.0));
        const double low = positive(rope, "low_freq_factor"), high = positive(rope, "high_freq_factor");
        const double kept = std::clamp((turns - low) / (high - low), 0.0, 1.0);
        frequency *= kept + (1 - kept) / positive(rope, "factor");
      }
      frequencies.push_back(frequency);
    }
  }

  Json config() const {
    std::ifstream file(path_, std::ios::binary);
    if (!std::filesystem::is_regular_file(path_) || !file) refuse("cannot be opened");
    return Json::parse(std::string(std::istreambuf_iterator<char>(file), {}), path_);
  }

  void need(const std::string &key, const std::string &wanted) const {
    const Json &found = config_[key];
    if (!found.isNull() && found.text != wanted) refuse("has a " + key + " of " + found.text + ", which must be " + wanted);
  }

  double positive(const Json &holder, const std::string &key, double otherwise = 0) const {
    const double value = holder[key].isNull() ? otherwise : holder[key].number();
    if (!(value > 0)) refuse("needs a positive " + key);
    return value;
  }

  std::size_t size(const std::string &key, std::size_t otherwise = 0) const {
    const double value = positive(config_, key, otherwise);
    if (value > mostOfASize || value != std::floor(value)) refuse("needs a whole " + key + " of at most 16777216");
    return value;
  }

  [[noreturn]] void refuse(const std::string &problem) const { throw std::runtime_error(path_ + " " + problem); }

  std::string path_;
  Json config_;
  Safetensors tensors_;
};
