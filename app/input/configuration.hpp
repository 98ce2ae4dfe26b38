#pragma once

#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

#include "app/input/bad_input.hpp"
#include "runtime/api/failures.hpp"
#include "runtime/config/settings.hpp"

namespace kvactor::app {

/// Throws if a call with the user's arguments failed. The exception is `BadInput`, unless the
/// system itself failed or the cluster could not be joined.
inline void require_accepted(const Status& status) {
  switch (status.code()) {
    case Code::ok:
      return;
    case Code::out_of_resources:
    case Code::internal_error:
    case Code::unreachable:
    case Code::not_leader:
    case Code::sdk_timeout:
    case Code::bad_credential:
    case Code::incompatible:
      throw std::runtime_error(status.message());
    default:
      throw BadInput(status.message());
  }
}

template <class T>
T accepted(Result<T> result) {
  require_accepted(result);
  return *std::move(result);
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

}  // namespace kvactor::app
