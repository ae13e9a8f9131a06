// What the examples' programs share: reading their arguments, timing, and their exit status.
#pragma once

#include <algorithm>
#include <charconv>
#include <chrono>
#include <cstdio>
#include <stdexcept>
#include <string>
#include <vector>

struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

inline int numberIn(const std::string &word, int least, int most = 2147483647) {
  int number = 0;
  auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), number);
  if (error != std::errc() || end != word.data() + word.size() || number < least || number > most)
    throw UsageError("`" + word + "` is not a whole number from " + std::to_string(least) + " to " +
                     std::to_string(most));
  return number;
}

inline void checkTokens(const std::vector<std::int32_t> &tokens, std::size_t vocabulary) {
  for (std::size_t token : tokens)
    if (token >= vocabulary)
      throw std::runtime_error("there is no token " + std::to_string(token) + ": the model has " +
                               std::to_string(vocabulary) + ", from 0");
}

// `prepare` runs before each time, and is not counted.
template <class Prepare, class Work>
double medianSeconds(int repeats, Prepare prepare, Work work) {
  std::vector<double> seconds;
  for (int repeat = 0; repeat < repeats; repeat++) {
    prepare();
    const auto start = std::chrono::steady_clock::now();
    work();
    seconds.push_back(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  std::sort(seconds.begin(), seconds.end());
  return seconds[seconds.size() / 2];
}

template <class Work>
int statusOf(const char *usage, Work work) {
  try {
    work();
    return 0;
  } catch (const UsageError &error) {
    std::fprintf(stderr, "error: %s\n%s", error.what(), usage);
    return 2;
  } catch (const std::exception &error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
}
