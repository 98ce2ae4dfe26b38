#pragma once

#include <cstdint>
#include <cstdio>
#include <functional>
#include <initializer_list>
#include <map>
#include <random>
#include <string>

#include <fmt/format.h>

#include "kvactor/units.hpp"

namespace kvactor::sim {

/// Every choice of a run comes from here. It avoids the standard distributions, which differ
/// between libraries.
class Dice {
 public:
  explicit Dice(std::uint64_t seed) : random_(seed) {}

  std::uint64_t bits() { return random_(); }
  std::uint64_t below(std::uint64_t limit) { return random_() % limit; }
  bool one_in(std::uint64_t odds) { return odds != 0 && below(odds) == 0; }
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }
  /// Each order of magnitude up to `most` is about as likely.
  Duration up_to(Duration most) {
    const auto scale = static_cast<std::uint64_t>(most.count()) >> below(12);
    return Duration(1 + below(scale + 1));
  }

 private:
  std::mt19937_64 random_;
};

using Counts = std::map<std::string, std::uint64_t>;

/// What a run has to say: each event if it is being replayed, what it has reached, and what broke.
class Story {
 public:
  bool is_told = false;
  std::function<Duration()> now = [] { return Duration(); };
  /// It must not return, since the runtime's frames may be on the stack.
  std::function<void(const std::string&)> on_violation;
  Counts counts;

  template <class... Args>
  void tell(fmt::format_string<Args...> format, Args&&... args) const {
    if (!is_told) return;
    fmt::print("{:11.6f}  {}\n", std::chrono::duration<double>(now()).count(),
               fmt::format(format, std::forward<Args>(args)...));
    (void)std::fflush(stdout);
  }

  void count(const std::string& what, std::uint64_t times = 1) {
    if (times != 0) counts[what] += times;
  }

  template <class... Args>
  void require(bool holds, const char* promise, fmt::format_string<Args...> format,
               Args&&... args) const {
    if (holds) return;
    on_violation(fmt::format("{}: {}", promise, fmt::format(format, std::forward<Args>(args)...)));
  }
};

inline constexpr const char* right_bytes = "never a wrong byte";
inline constexpr const char* one_answer = "one answer, on time";
inline constexpr const char* hands_off = "hands off";
inline constexpr const char* bounded = "bounded";
inline constexpr const char* heals = "a fault costs only a recompute";
inline constexpr const char* good_guest = "a good guest";

}  // namespace kvactor::sim
