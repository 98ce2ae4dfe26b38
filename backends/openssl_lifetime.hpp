#pragma once

#include <atomic>

#include <openssl/crypto.h>

#include "backends/exit.hpp"

namespace kvactor::backends {

/// Comes before any other use of OpenSSL, under an `ExitGuard`.
inline void start_openssl() {
  // The flag counts only if the host has not used OpenSSL yet.
  OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr);
  static constinit std::atomic<bool> is_gated{false};
  if (!is_gated.exchange(true)) close_gate_at_exit();
}

template <auto release, class T>
void release_unless_exiting(T* object) {
  if (const ExitGuard step; !step.is_too_late()) release(object);
}

}  // namespace kvactor::backends
