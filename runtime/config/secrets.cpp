#include "runtime/config/secrets.hpp"

#include <algorithm>
#include <array>

#include "runtime/config/text.hpp"

namespace kvactor::config {
namespace {

/// Where the first word that marks a secret ends, or `npos`.
std::size_t end_of_secret_word(std::string_view text) {
  constexpr std::array<std::string_view, 5> words{"secret", "token", "password", "access_key",
                                                  "accesskey"};
  const std::string lower = to_lower(text);
  std::size_t first_end = std::string::npos;
  for (const std::string_view word : words) {
    const std::size_t start = lower.find(word);
    if (start != std::string::npos) first_end = std::min(first_end, start + word.size());
  }
  return first_end;
}

}  // namespace

bool is_secret(std::string_view parameter) {
  return end_of_secret_word(parameter) != std::string::npos;
}

std::string without_secrets(std::string_view text) {
  std::size_t start = text.find_first_of("=: \t", end_of_secret_word(text));
  if (start != text.npos) ++start;
  if (const std::size_t colon = text.find(':'); text.find('@', colon) != text.npos) {
    start = std::min(start, colon + 1);
  }
  if (start == text.npos) return std::string(text);
  return fmt::format("{}{}", text.substr(0, start), hidden_value);
}

Config with_secrets_hidden(Config config) {
  if (!config.backends) return config;
  for (auto [backend, parameters] : Backends(*config.backends)) {
    for (auto& [name, value] : parameters) {
      if (is_secret(name)) value = hidden_value;
    }
    config.backends->add(backend, std::move(parameters));
  }
  return config;
}

}  // namespace kvactor::config
