#pragma once

#include <exception>
#include <new>
#include <string>
#include <system_error>
#include <vector>

#include "core/observe/log.hpp"
#include "kvactor/result.hpp"

namespace kvactor::detail {

/// For a `catch (...)` at the edge of the library.
inline Status status_of_exception() noexcept {
  try {
    throw;
  } catch (const std::bad_alloc&) {
    // The message is short enough to be stored without an allocation.
    return {Code::out_of_resources, "out of memory"};
  } catch (const std::system_error& error) {
    return {Code::out_of_resources, error.what()};
  } catch (const std::exception& error) {
    return {Code::internal_error, error.what()};
  } catch (...) {
    return {Code::internal_error, "an exception"};
  }
}

/// Runs work that gives a `Status` or a `Result`, and makes a failure of what it throws.
template <class Work>
auto without_exceptions(Work work) noexcept -> decltype(work()) {
  try {
    return work();
  } catch (...) {
    return status_of_exception();
  }
}

/// The same code for every block, or none at all if there is no memory for them.
inline std::vector<Code> failure_codes(std::size_t blocks, Code code) noexcept try {
  std::vector<Code> codes(blocks, code);
  return codes;
} catch (const std::exception&) {
  return {};
}

inline Status inherited_handle() {
  return {Code::shut_down, "this runtime belongs to the parent of a fork; start one in the child"};
}

inline void warn(const std::string& message) {
  core::log(LogLevel::warning, message);
}

}  // namespace kvactor::detail
