// As much of JSON as a model's files need. Strings keep their escapes.
#pragma once

#include <algorithm>
#include <charconv>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

struct Json {
  std::string text = "null";      // Of a string, a number or a word.
  std::vector<Json> items;        // Of an array or an object.
  std::vector<std::string> keys;  // Of an object.

  // `file` names it in errors.
  static Json parse(std::string_view source, const std::string &file) {
    if (source.substr(0, 3) == "\xef\xbb\xbf") source.remove_prefix(3);
    Json whole;
    if (!whole.read(source, 0) || next(source)) throw std::runtime_error(file + " is not valid JSON");
    return whole;
  }

  // What is missing is null.
  const Json &operator[](const std::string &key) const {
    static const Json null;
    const auto found = std::find(keys.begin(), keys.end(), key);
    return found == keys.end() ? null : items[found - keys.begin()];
  }

  bool isNull() const { return text == "null"; }

  // -1 if it is no number.
  double number() const {
    double value = -1;
    return std::from_chars(text.data(), text.data() + text.size(), value).ptr == text.data() + text.size() ? value : -1;
  }

 private:
  static constexpr int mostDepth = 64;

  static char next(std::string_view &rest) {
    rest.remove_prefix(std::min(rest.find_first_not_of(" \t\r\n"), rest.size()));
    return rest.empty() ? '\0' : rest[0];
  }

  static bool take(std::string_view &rest, char wanted) {
    if (next(rest) != wanted) return false;
    rest.remove_prefix(1);
    return true;
  }

  bool readString(std::string_view &rest) {
    if (!take(rest, '"')) return false;
    std::size_t length = 0;
    while (length < rest.size() && rest[length] != '"') length += rest[length] == '\\' ? 2 : 1;
    if (length >= rest.size()) return false;
    text = rest.substr(0, length);
    rest.remove_prefix(length + 1);
    return true;
  }

  bool read(std::string_view &rest, int depth) {
    if (next(rest) == '"') return readString(rest);
    const bool isObject = take(rest, '{');
    if (!isObject && !take(rest, '[')) {
      text = rest.substr(0, rest.find_first_of(",:]} \t\r\n"));
      rest.remove_prefix(text.size());
      return !text.empty();
    }
    const char end = isObject ? '}' : ']';
    text = isObject ? "{...}" : "[...]";
    if (take(rest, end)) return true;
    do {
      Json key;
      if (isObject && !(key.readString(rest) && take(rest, ':'))) return false;
      if (isObject) keys.push_back(key.text);
      if (depth == mostDepth || !items.emplace_back().read(rest, depth + 1)) return false;
    } while (take(rest, ','));
    return take(rest, end);
  }
};
