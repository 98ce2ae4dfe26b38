#pragma once

#include <atomic>
#include <memory>
#include <new>
#include <string>
#include <string_view>
#include <type_traits>

#include <openssl/bio.h>
#include <openssl/crypto.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509.h>

#include "backends/process/exit.hpp"
#include "kvactor/result.hpp"

namespace kvactor::backends {

/// Call this before any other use of OpenSSL, under an `ExitGuard`.
inline void start_openssl() {
  // The flag has an effect only if the host has not used OpenSSL yet.
  OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr);
  static constinit std::atomic<bool> is_registered{false};
  if (!is_registered.exchange(true)) register_exit_handler();
}

template <auto release, class T>
void release_unless_exiting(T* object) {
  if (const ExitGuard step; !step.is_too_late()) release(object);
}

inline Status exiting() {
  return {Code::shut_down, "this process is exiting"};
}

template <auto release>
struct Release {
  void operator()(auto* object) const { release(object); }
};

template <class T, auto release>
using Owned = std::unique_ptr<T, Release<release>>;
using Certificate = Owned<X509, X509_free>;
using PrivateKey = Owned<EVP_PKEY, EVP_PKEY_free>;

/// The text must outlive the reader.
inline Owned<BIO, BIO_free> reader_of(std::string_view pem) {
  Owned<BIO, BIO_free> reader(BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())));
  if (!reader) throw std::bad_alloc();
  return reader;
}

/// `Object` is a certificate or a private key.
template <class Object>
std::string to_pem(const Object* object) {
  const Owned<BIO, BIO_free> pem(BIO_new(BIO_s_mem()));
  int written = 0;
  if constexpr (std::is_same_v<Object, X509>) {
    written = PEM_write_bio_X509(pem.get(), object);
  } else {
    written = PEM_write_bio_PrivateKey(pem.get(), object, nullptr, nullptr, 0, nullptr, nullptr);
  }
  if (written != 1) throw std::bad_alloc();
  char* text = nullptr;
  const long size_bytes = BIO_get_mem_data(pem.get(), &text);
  return {text, static_cast<std::size_t>(size_bytes)};
}

/// Empties this thread's error queue, which the host's own use of OpenSSL shares.
inline std::string take_openssl_error() {
  const char* reason = ERR_reason_error_string(ERR_peek_error());
  ERR_clear_error();
  return reason != nullptr ? reason : "an unknown OpenSSL error";
}

}  // namespace kvactor::backends
