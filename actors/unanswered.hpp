#pragma once

#include <cstdio>
#include <exception>
#include <type_traits>

#include "messages/direct.hpp"
#include "messages/local.hpp"
#include "messages/wire.hpp"

// What is left to say when code has thrown.

namespace kvactor::actors {

/// Stands for the answer of an actor that has died.
template <class Answer>
Answer unanswered() {
  if constexpr (std::is_same_v<Answer, messages::Leased>) {
    return {Code::internal_error, {}};
  } else if constexpr (std::is_same_v<Answer, messages::Staged>) {
    return {{Code::internal_error}};
  } else if constexpr (!std::is_same_v<Answer, pb::Outcome>) {
    return {};
  } else {
    return messages::outcome(Status(Code::internal_error, "an actor of the runtime has stopped"));
  }
}

inline void report_exception(const char* where, const std::exception_ptr& thrown) noexcept {
  try {
    std::rethrow_exception(thrown);
  } catch (const std::exception& error) {
    (void)std::fprintf(stderr, "kvactor: exception in %s: %s\n", where, error.what());
  } catch (...) {
    (void)std::fprintf(stderr, "kvactor: exception in %s\n", where);
  }
}

}  // namespace kvactor::actors
