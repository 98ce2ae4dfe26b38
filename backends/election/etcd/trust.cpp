#include "backends/election/etcd/trust.hpp"

#include <cerrno>
#include <filesystem>
#include <fstream>
#include <system_error>

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>

#include "backends/election/etcd/socket.hpp"
#include "backends/tls/openssl.hpp"

namespace kvactor::backends::etcd {
namespace {

constexpr std::uintmax_t max_file_bytes = 1 << 20;

// OpenSSL would otherwise ask on the host's terminal.
int no_passphrase(char*, int, int, void*) {
  return -1;
}

std::string read_file(const std::string& path) {
  std::error_code error;
  const auto size = std::filesystem::file_size(path, error);
  if (error) throw Failure("cannot be read: " + error.message());
  if (size > max_file_bytes) throw Failure("is larger than 1 MiB");
  std::string text(size, '\0');
  if (!std::ifstream(path).read(text.data(), static_cast<std::streamsize>(size))) {
    throw Failure("cannot be read: " + std::generic_category().message(errno));
  }
  return text;
}

PrivateKey find_key(const std::string& pem) {
  if (pem.find("PRIVATE KEY-----") == std::string::npos) return nullptr;
  PrivateKey key(PEM_read_bio_PrivateKey(reader_of(pem).get(), nullptr, no_passphrase, nullptr));
  if (!key) throw Failure("has a key that is damaged or needs a passphrase");
  return key;
}

void check(int outcome) {
  if (outcome != 1) throw Failure("cannot be used: " + take_openssl_error());
}

void adopt(SSL_CTX* context, const std::string& pem) {
  const auto key = find_key(pem);
  const auto reader = reader_of(pem);
  bool has_authority = false;
  while (const Certificate certificate{
      PEM_read_bio_X509(reader.get(), nullptr, no_passphrase, nullptr)}) {
    if (key && X509_check_private_key(certificate.get(), key.get()) == 1) {
      ERR_clear_error();
      check(SSL_CTX_use_certificate(context, certificate.get()));
      check(SSL_CTX_use_PrivateKey(context, key.get()));
      if (X509_self_signed(certificate.get(), 0) != 1) continue;
    }
    check(X509_STORE_add_cert(SSL_CTX_get_cert_store(context), certificate.get()));
    has_authority = true;
  }
  if (!has_authority) throw Failure("has no CA certificate");
  if (key && SSL_CTX_get0_certificate(context) == nullptr) {
    throw Failure("has a key but no certificate for it");
  }
}

}  // namespace

Trust load_trust(const std::string& path) {
  const ExitGuard step;
  if (step.is_too_late()) throw Failure("this process is exiting", Code::shut_down);
  start_openssl();
  try {
    Trust context(SSL_CTX_new(TLS_client_method()), release_unless_exiting<SSL_CTX_free, SSL_CTX>);
    check(context ? 1 : 0);
    SSL_CTX_set_min_proto_version(context.get(), TLS1_2_VERSION);
    SSL_CTX_set_verify(context.get(), SSL_VERIFY_PEER, nullptr);
    // An intermediate authority is enough, as it is for etcd's own clients.
    X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(context.get()), X509_V_FLAG_PARTIAL_CHAIN);
    adopt(context.get(), read_file(path));
    ERR_clear_error();
    return context;
  } catch (const Failure& failure) {
    ERR_clear_error();
    throw Failure("cluster.etcd_credential: " + path + " " + failure.what(), Code::invalid_config);
  }
}

}  // namespace kvactor::backends::etcd
