#include "backends/election/etcd/connection.hpp"

#include <array>
#include <new>

#include <openssl/err.h>
#include <openssl/ssl.h>

#include "backends/process/fork.hpp"
#include "backends/tls/openssl.hpp"

namespace kvactor::backends::etcd {
namespace {

using Buffer = std::array<char, 4096>;

/// Runs calls of OpenSSL's, which must not wait. They may take its global locks, which a child
/// would find held for good.
template <class Calls>
auto in_step(Calls calls) {
  const ExitGuard step;
  if (step.is_too_late()) throw Failure("this process is exiting", Code::cancelled);
  const ForkGuard guard;
  return calls();
}

Failure refusal(const SSL* tls) {
  const auto reason = take_openssl_error();
  const long verdict = SSL_get_verify_result(tls);
  return Failure(verdict == X509_V_OK
                     ? "it refused TLS with cluster.etcd_credential: " + reason
                     : std::string("cluster.etcd_credential does not accept its certificate: ") +
                           X509_verify_cert_error_string(verdict),
                 Code::bad_credential);
}

bool expect_host(SSL* tls, const std::string& host) {
  if (X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(tls), host.c_str()) == 1) return true;
  return SSL_set1_host(tls, host.c_str()) == 1 && SSL_set_tlsext_host_name(tls, host.c_str()) == 1;
}

}  // namespace

template <class Call>
int Connection::drive(Call call, const Patience& patience) {
  for (Buffer buffer;;) {
    int outcome = 0;
    const int error = in_step([&] {
      ERR_clear_error();
      outcome = call(tls_.get());
      const int kind = SSL_get_error(tls_.get(), outcome);
      if (kind != SSL_ERROR_NONE && kind != SSL_ERROR_WANT_READ && kind != SSL_ERROR_ZERO_RETURN) {
        throw refusal(tls_.get());
      }
      return kind;
    });
    if (error == SSL_ERROR_ZERO_RETURN) return 0;
    send_pending(patience);
    if (error == SSL_ERROR_NONE) return outcome;

    const auto size = static_cast<int>(socket_.receive(buffer, patience));
    if (size == 0) return 0;
    const int taken =
        in_step([&] { return BIO_write(SSL_get_rbio(tls_.get()), buffer.data(), size); });
    if (taken != size) throw std::bad_alloc();
  }
}

Connection::Connection(const std::string& host, const addrinfo& found, const Trust& trust,
                       const Patience& patience)
    : socket_(found, patience), tls_(nullptr, release_unless_exiting<SSL_free, SSL>) {
  if (!trust) return;
  in_step([&] {
    tls_.reset(SSL_new(trust.get()));
    if (!tls_) throw Failure(take_openssl_error());
    SSL_set_bio(tls_.get(), BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
    if (SSL_get_rbio(tls_.get()) == nullptr || SSL_get_wbio(tls_.get()) == nullptr ||
        !expect_host(tls_.get(), host)) {
      throw Failure(take_openssl_error());
    }
  });
  if (drive(SSL_connect, patience) == 0) {
    throw Failure("it closed the connection in the TLS handshake; does it serve plain HTTP?");
  }
}

void Connection::send(std::string_view bytes, const Patience& patience) {
  if (!tls_) return socket_.send(bytes, patience);
  drive([&](SSL* tls) { return SSL_write(tls, bytes.data(), static_cast<int>(bytes.size())); },
        patience);
}

std::size_t Connection::receive(std::span<char> buffer, const Patience& patience) {
  if (!tls_) return socket_.receive(buffer, patience);
  return static_cast<std::size_t>(
      drive([&](SSL* tls) { return SSL_read(tls, buffer.data(), static_cast<int>(buffer.size())); },
            patience));
}

void Connection::send_pending(const Patience& patience) {
  for (Buffer buffer;;) {
    const int size =
        in_step([&] { return BIO_read(SSL_get_wbio(tls_.get()), buffer.data(), buffer.size()); });
    if (size <= 0) return;
    socket_.send({buffer.data(), static_cast<std::size_t>(size)}, patience);
  }
}

}  // namespace kvactor::backends::etcd
