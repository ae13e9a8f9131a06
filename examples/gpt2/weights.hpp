// The file that convert.py writes: a header, and then the read-only parameters of `step`, in order, as `bf16`.
#pragma once

#include <cstdint>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <stdexcept>
#include <string>
#include <vector>

class Weights {
 public:
  static constexpr std::uint32_t version = 1, headSize = 64, mostOfASize = 1 << 20;

  // Little-endian, like the rest.
  struct Header {
    char magic[8];
    std::uint32_t version, heads, layers, vocabulary, context;
  } header{};

  explicit Weights(const std::string &path) : path_(path), file_(path, std::ios::binary) {
    if (!std::filesystem::is_regular_file(path) || !file_) refuse("cannot be opened");
    file_.read(reinterpret_cast<char *>(&header), sizeof header);
    if (!file_ || std::memcmp(header.magic, "GPT2BF16", sizeof header.magic))
      refuse("is not a file of weights; convert.py makes one");
    if (header.version != version)
      refuse("has version " + std::to_string(header.version) + ", and this program reads " + std::to_string(version));
    if (header.heads != HEADS)
      refuse("has " + std::to_string(header.heads) + " heads, and this program was built with -DHEADS=" +
             std::to_string(HEADS));
    for (std::uint32_t size : {header.layers, header.vocabulary, header.context})
      if (size < 1 || size > mostOfASize)
        refuse("has a size of " + std::to_string(size) + ", which must be from 1 to " + std::to_string(mostOfASize));
    std::uintmax_t expected = sizeof header, found = std::filesystem::file_size(path);
    for (std::size_t count : counts()) expected += count * sizeof(std::uint16_t);
    if (found != expected)
      refuse("has " + std::to_string(found) + " bytes, and a model of its sizes has " + std::to_string(expected));
  }

  // The elements of each tensor.
  std::vector<std::size_t> counts() const {
    const std::size_t c = std::size_t{header.heads} * headSize, rows = header.layers * c;
    return {header.vocabulary * c, header.context * c,                      // Embeddings.
            2 * rows, 3 * rows * c, 3 * rows, rows * c, rows,               // Attention.
            2 * rows, 4 * rows * c, 4 * rows, 4 * rows * c, rows, 2 * c};  // Perceptrons, and the last norm.
  }

  std::vector<std::uint16_t> next(std::size_t count) {
    std::vector<std::uint16_t> values(count);
    if (!file_.read(reinterpret_cast<char *>(values.data()), count * sizeof values[0])) refuse("cannot be read");
    return values;
  }

 private:
  [[noreturn]] void refuse(const std::string &problem) const { throw std::runtime_error(path_ + " " + problem); }

  std::string path_;
  std::ifstream file_;
};
