// The tensors of all the .safetensors files in a folder. Each file is a length, a header in JSON, and the data.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>

#include "json.hpp"

class Safetensors {
 public:
  using Shape = std::vector<std::size_t>;

  explicit Safetensors(const std::filesystem::path &folder) : folder_(folder) {
    for (const auto &file : std::filesystem::directory_iterator(folder))
      if (file.path().extension() == ".safetensors") index(file.path());
  }

  // Throws unless `read` can give it.
  void check(const std::string &name, const Shape &shape) const {
    const auto found = entries_.find(name);
    if (found == entries_.end()) throw std::runtime_error(folder_ + " has no .safetensors file with " + name);
    const auto &[path, start, bytes, header] = found->second;
    const std::string &type = header["dtype"].text;
    if (type != "BF16" && type != "F16" && type != "F32") refuse(path, "has " + name + " as " + type + ", not as BF16, F16 or F32");
    std::vector<double> own;
    for (const Json &extent : header["shape"].items) own.push_back(extent.number());
    if (own != std::vector<double>(shape.begin(), shape.end()))
      refuse(path, "has " + name + " in another shape than config.json gives");
    if (bytes != countOf(shape) * (type == "F32" ? 4 : 2)) refuse(path, "gives " + name + " the wrong number of bytes");
  }

  std::vector<float> read(const std::string &name, const Shape &shape) const {
    check(name, shape);
    const auto &[path, start, bytes, header] = entries_.at(name);
    const std::string &type = header["dtype"].text;
    std::vector<float> values(countOf(shape));
    std::vector<std::uint16_t> halves(type == "F32" ? 0 : values.size());
    std::ifstream file(path, std::ios::binary);
    void *raw = type == "F32" ? static_cast<void *>(values.data()) : halves.data();
    if (!file.seekg(start).read(static_cast<char *>(raw), bytes)) refuse(path, "cannot be read");
    std::transform(halves.begin(), halves.end(), values.begin(), type == "F16" ? fromF16 : fromBf16);
    return values;
  }

 private:
  struct Entry {
    std::string path;
    std::uint64_t start, bytes;
    Json header;
  };

  static constexpr std::uint64_t mostHeaderBytes = 100'000'000;  // The format's own limit.

  [[noreturn]] static void refuse(const std::string &path, const std::string &problem) {
    throw std::runtime_error(path + " " + problem);
  }

  static std::size_t countOf(const Shape &shape) {
    std::size_t count = 1;
    for (std::size_t extent : shape) count *= extent;
    return count;
  }

  static float fromBf16(std::uint16_t bits) {
    const std::uint32_t wide = std::uint32_t{bits} << 16;
    float value;
    std::memcpy(&value, &wide, sizeof value);
    return value;
  }

  static float fromF16(std::uint16_t bits) {
    const int exponent = bits >> 10 & 31, fraction = bits & 1023;
    const float finite = std::ldexp(static_cast<float>(fraction + (exponent ? 1024 : 0)), std::max(exponent, 1) - 25);
    const float size = exponent < 31 ? finite : fraction ? NAN : INFINITY;
    return bits >> 15 ? -size : size;
  }

  void index(const std::string &path) {
    std::ifstream file(path, std::ios::binary);
    std::uint64_t length = 0;
    if (!file.read(reinterpret_cast<char *>(&length), sizeof length) || length > mostHeaderBytes)
      refuse(path, "is not a .safetensors file");
    std::string text(length, ' ');
    if (!file.read(text.data(), length)) refuse(path, "is cut short");
    const Json header = Json::parse(text, "the header of " + path);
    const std::uint64_t first = sizeof length + length, room = std::filesystem::file_size(path) - first;
    for (std::size_t n = 0; n < header.keys.size(); n++) {
      const std::vector<Json> &offsets = header.items[n]["data_offsets"].items;
      if (offsets.size() != 2) continue;  // Such as the metadata.
      const double start = offsets[0].number(), end = offsets[1].number();
      if (!(0 <= start && start <= end && end <= room)) refuse(path, "is cut short: " + header.keys[n] + " lies outside it");
      const Entry entry{path, first + std::uint64_t(start), std::uint64_t(end - start), header.items[n]};
      if (!entries_.emplace(header.keys[n], entry).second)
        refuse(path, "has " + header.keys[n] + ", and so has " + entries_[header.keys[n]].path);
    }
  }

  std::string folder_;
  std::map<std::string, Entry> entries_;
};
