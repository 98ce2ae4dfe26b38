#pragma once

#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

#include <fmt/format.h>

#include "cli/bad_input.hpp"
#include "runtime/config/settings.hpp"
#include "runtime/failures.hpp"

namespace kvactor::cli {

/// The result of a call whose arguments the user chose. Its failure is `BadInput`, unless the
/// system itself failed.
template <class T>
T accepted(Result<T> result) {
  if (result.ok()) return *std::move(result);
  if (result.code() == Code::out_of_resources || result.code() == Code::internal_error) {
    throw std::runtime_error(result.message());
  }
  throw BadInput(result.message());
}

inline void warn(std::string_view warning) {
  detail::warn(std::string(warning));
}

/// Resolves a configuration, and prints its warnings on stderr.
inline config::Settings checked_settings(const Config& config) {
  config::Settings settings = accepted(config::resolve(config));
  for (const std::string& warning : settings.warnings) warn(warning);
  return settings;
}

}  // namespace kvactor::cli
