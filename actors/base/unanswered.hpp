#pragma once

#include <array>
#include <cstdio>
#include <exception>
#include <type_traits>

#include "core/observe/log.hpp"
#include "messages/direct.hpp"
#include "messages/local.hpp"
#include "messages/wire.hpp"

// What is left to say when code has thrown.

namespace kvactor::actors {

/// Stands for the answer of an actor that has died.
template <class Answer>
Answer unanswered() {
  if constexpr (requires { Answer{.code = Code::internal_error}; }) {
    return {.code = Code::internal_error};
  } else if constexpr (std::is_same_v<Answer, messages::Staged>) {
    return {{Code::internal_error}};
  } else if constexpr (!std::is_same_v<Answer, pb::Outcome>) {
    return {};
  } else {
    return messages::outcome(Status(Code::internal_error, "an actor of the runtime has stopped"));
  }
}

inline void report_exception(const char* where, const std::exception_ptr& thrown) noexcept {
  // It may be for want of memory.
  const auto say = [where](const char* what) {
    std::array<char, 512> line{};
    (void)std::snprintf(line.data(), line.size(), "exception in %s: %s", where, what);
    core::log(LogLevel::error, line.data());
  };
  try {
    std::rethrow_exception(thrown);
  } catch (const std::exception& error) {
    say(error.what());
  } catch (...) {
    say("unknown");
  }
}

}  // namespace kvactor::actors
