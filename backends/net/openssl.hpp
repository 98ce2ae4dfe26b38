#pragma once

#include <memory>
#include <string>

#include <openssl/err.h>

#include "backends/openssl_lifetime.hpp"
#include "kvactor/result.hpp"

namespace kvactor::backends::net {

template <auto release>
struct Release {
  void operator()(auto* object) const { release(object); }
};

template <class T, auto release>
using Owned = std::unique_ptr<T, Release<release>>;

inline Status exiting() {
  return {Code::shut_down, "this process is exiting"};
}

/// Empties this thread's error queue, which the host's own use of OpenSSL shares.
inline std::string take_openssl_error() {
  const char* reason = ERR_reason_error_string(ERR_peek_error());
  ERR_clear_error();
  return reason != nullptr ? reason : "an unknown OpenSSL error";
}

}  // namespace kvactor::backends::net
