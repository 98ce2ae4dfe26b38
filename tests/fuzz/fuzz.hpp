#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <vector>

#include "kvactor/result.hpp"

namespace kvactor::fuzz {

// Each fuzzer defines these two.

/// The inputs that it starts from.
std::vector<std::string> seeds();
/// Aborts if a property does not hold for this input.
void run(std::string_view input);

[[noreturn]] void violated(const char* property, std::string_view detail, const char* file,
                           int line);

/// Requires that a failure has a message.
bool accepted(const Status& status);

/// Hands out an input from its front. Past the end, it has zeros and empty texts.
class Input {
 public:
  explicit Input(std::string_view bytes) : rest_(bytes) {}

  [[nodiscard]] bool empty() const { return rest_.empty(); }
  [[nodiscard]] std::string_view rest() const { return rest_; }

  template <class T = std::uint8_t>
  T take() {
    T value{};
    const std::size_t size_bytes = std::min(sizeof value, rest_.size());
    if (size_bytes != 0) std::memcpy(&value, rest_.data(), size_bytes);
    rest_.remove_prefix(size_bytes);
    return value;
  }

  /// The separator is dropped.
  std::string_view take_until(std::string_view separator) {
    const std::string_view taken = rest_.substr(0, rest_.find(separator));
    rest_.remove_prefix(std::min(taken.size() + separator.size(), rest_.size()));
    return taken;
  }

 private:
  std::string_view rest_;
};

/// What `Input::take` reads back as these values.
template <class... Values>
std::string bytes_of(const Values&... values) {
  std::string bytes;
  (bytes.append(reinterpret_cast<const char*>(&values), sizeof values), ...);
  return bytes;
}

}  // namespace kvactor::fuzz

/// `detail` is printed with a violation, and evaluated only then.
#define FUZZ_CHECK_WITH(property, detail) \
  ((property) ? void() : ::kvactor::fuzz::violated(#property, detail, __FILE__, __LINE__))
#define FUZZ_CHECK(property) FUZZ_CHECK_WITH(property, "")
