// The core of a server for models of the Llama family, whose only GPU code is llama.texpr. It continues several prompts.
#include <sstream>

#include "../app/command.hpp"
#include "server.hpp"

static const char USAGE[] =
    "usage: llama [OPTION VALUE]... MODEL COUNT PROMPT...\n"
    "Prints a line of COUNT tokens for each PROMPT, which is tokens with commas between.\n"
    "MODEL is a folder with config.json and .safetensors files.\n"
    "  --top-k K        draws from the K likeliest tokens (50)\n"
    "  --top-p P        and of those from the fewest whose chances add up to P (0.9)\n"
    "  --temperature T  divides the logits; 0 takes the likeliest token (0.7)\n"
    "  --seed N         of the first prompt's draws; the next has N + 1 (0)\n"
    "  --logits FILE    also writes the logits of each step and prompt, as float32\n"
    "  --repeats N      then decodes N times more, and prints the median speed\n";

struct Request {
  std::string model, logits;
  int count = 0, repeats = 0;
  Sampling sampling;
  std::vector<Tokens> prompts;
};

static float floatIn(const std::string &word, int most) {
  float number = -1;
  const char *end = word.data() + word.size();
  if (std::from_chars(word.data(), end, number).ptr != end || !(number >= 0 && number <= most))
    throw UsageError("`" + word + "` is not a number from 0 to " + std::to_string(most));
  return std::abs(number);
}

static Tokens tokensIn(const std::string &word) {
  Tokens tokens;
  std::istringstream rest(word + ",");
  for (std::string token; std::getline(rest, token, ',');) tokens.push_back(numberIn(token, 0));
  return tokens;
}

static Request parse(const std::vector<std::string> &words) {
  Request request;
  std::size_t at = 0;
  for (; at + 1 < words.size() && words[at].rfind("--", 0) == 0; at += 2) {
    const std::string &option = words[at], &value = words[at + 1];
    if (option == "--top-k") request.sampling.topK = numberIn(value, 1);
    else if (option == "--top-p") request.sampling.topP = floatIn(value, 1);
    else if (option == "--temperature") request.sampling.temperature = floatIn(value, 1000);
    else if (option == "--seed") request.sampling.seed = numberIn(value, 0);
    else if (option == "--logits") request.logits = value;
    else if (option == "--repeats") request.repeats = numberIn(value, 1);
    else throw UsageError("there is no option " + option);
  }
  if (words.size() < at + 3) throw UsageError("it needs a model, a count and at least one prompt");
  request.model = words[at];
  request.count = numberIn(words[at + 1], request.repeats ? 2 : 1);
  std::transform(words.begin() + at + 2, words.end(), std::back_inserter(request.prompts), tokensIn);
  return request;
}

static void check(const Request &request, const Model &model) {
  for (const Tokens &prompt : request.prompts) {
    checkTokens(prompt, model.vocabulary);
    if (prompt.size() + request.count > model.context)
      throw std::runtime_error("a prompt's " + std::to_string(prompt.size()) + " tokens and " +
                               std::to_string(request.count) + " more do not fit the context of " +
                               std::to_string(model.context));
  }
}

static void generate(Server &server, const Request &request) {
  std::ofstream file;
  if (!request.logits.empty()) file.open(request.logits, std::ios::binary);
  for (int step = 0; step < request.count && file; step++) {
    step ? server.decode() : server.prefill();
    if (!file.is_open()) continue;
    const std::vector<float> &logits = server.logits();
    file.write(reinterpret_cast<const char *>(logits.data()), logits.size() * sizeof logits[0]).flush();
  }
  if (!file) throw std::runtime_error(request.logits + " cannot be written");
  for (const Tokens &tokens : server.chosen())
    for (int n = 0; n < request.count; n++) std::printf("%d%c", tokens[n], n + 1 < request.count ? ' ' : '\n');
}

// Of decoding alone, for all the sequences together.
static double tokensPerSecond(Server &server, const Request &request) {
  const auto start = [&] {
    server.prefill();
    server.chosen();
  };
  const auto rest = [&] {
    for (int step = 1; step < request.count; step++) server.decode();
    server.chosen();
  };
  return request.prompts.size() * (request.count - 1) / medianSeconds(request.repeats, start, rest);
}

int main(int argc, char **argv) {
  return statusOf(USAGE, [&] {
    const Request request = parse({argv + 1, argv + argc});
    const Model model(request.model);
    check(request, model);
    Server server(model, request.prompts, request.count, request.sampling);
    generate(server, request);
    if (request.repeats) std::printf("%.1f tokens a second\n", tokensPerSecond(server, request));
  });
}
