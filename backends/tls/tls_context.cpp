#include "backends/tls/tls_context.hpp"

#include <algorithm>
#include <vector>

#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include "backends/tls/openssl.hpp"
#include "core/model/refusal.hpp"

namespace kvactor::backends::net {
namespace {

/// The ALPN list, with one protocol. After a failed handshake, it tells a kvactor node that has
/// another credential apart from some other TLS server.
constexpr std::string_view protocols = "\x07kvactor";

const unsigned char* protocol_bytes() {
  return reinterpret_cast<const unsigned char*>(protocols.data());
}

int choose_protocol(SSL* /*ssl*/, const unsigned char** chosen, unsigned char* chosen_bytes,
                    const unsigned char* offered, unsigned offered_bytes, void* /*unused*/) {
  const std::string_view offer(reinterpret_cast<const char*>(offered), offered_bytes);
  if (!offer.starts_with(protocols)) return SSL_TLSEXT_ERR_ALERT_FATAL;
  *chosen = protocol_bytes() + 1;
  *chosen_bytes = protocols.size() - 1;
  return SSL_TLSEXT_ERR_OK;
}

/// Without this callback, OpenSSL would ask on the host's terminal.
int refuse_passphrase(char* /*buffer*/, int /*size*/, int /*is_writing*/, void* was_asked) {
  *static_cast<bool*>(was_asked) = true;
  return -1;
}

Status flaw(std::string text) {
  return {Code::invalid_config, std::move(text)};
}

Result<PrivateKey> read_key(std::string_view pem) {
  bool is_encrypted = false;
  PrivateKey key(
      PEM_read_bio_PrivateKey(reader_of(pem).get(), nullptr, refuse_passphrase, &is_encrypted));
  if (key) return key;
  return flaw(is_encrypted ? "has an encrypted private key: store it without a passphrase"
                           : "has no private key in PEM form");
}

Result<std::vector<Certificate>> read_certificates(std::string_view pem) {
  const auto reader = reader_of(pem);
  std::vector<Certificate> certificates;
  bool is_encrypted = false;
  ERR_clear_error();
  while (Certificate next{
      PEM_read_bio_X509(reader.get(), nullptr, refuse_passphrase, &is_encrypted)}) {
    certificates.push_back(std::move(next));
  }
  if (ERR_GET_REASON(ERR_peek_last_error()) != PEM_R_NO_START_LINE) {
    return flaw("has a damaged certificate: " + take_openssl_error());
  }
  if (certificates.empty()) return flaw("has no certificate");
  return certificates;
}

/// Verifies this node's certificate as the other nodes will, so that the error appears on the node
/// that has the bad file.
Status check_own_certificate(SSL_CTX* context, X509* own) {
  const Owned<X509_STORE_CTX, X509_STORE_CTX_free> check(X509_STORE_CTX_new());
  if (!check ||
      X509_STORE_CTX_init(check.get(), SSL_CTX_get_cert_store(context), own, nullptr) != 1) {
    return flaw("cannot be checked: " + take_openssl_error());
  }
  if (X509_verify_cert(check.get()) == 1) return {};
  const int error = X509_STORE_CTX_get_error(check.get());
  if (error == X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY) {
    return flaw("lacks the certificate of the CA that signed its own");
  }
  return flaw(std::string("is not valid: ") + X509_verify_cert_error_string(error));
}

Status use_credential(SSL_CTX* context, std::string_view pem) {
  const auto key = read_key(pem);
  if (!key) return key.status();
  const auto certificates = read_certificates(pem);
  if (!certificates) return certificates.status();
  const auto own = std::ranges::find_if(*certificates, [&](const Certificate& each) {
    return X509_check_private_key(each.get(), key->get()) == 1;
  });
  if (own == certificates->end()) {
    return flaw("has a private key that matches none of its certificates");
  }
  ERR_clear_error();
  if (SSL_CTX_use_certificate(context, own->get()) != 1 ||
      SSL_CTX_use_PrivateKey(context, key->get()) != 1) {
    return flaw("cannot be used: " + take_openssl_error());
  }
  // OpenSSL builds the chain that it sends from this store too.
  X509_STORE* trusted = SSL_CTX_get_cert_store(context);
  for (const Certificate& each : *certificates) {
    if (X509_self_signed(each.get(), 0) == 1 || (each != *own && X509_check_ca(each.get()) != 0)) {
      X509_STORE_add_cert(trusted, each.get());
    }
  }
  // An operator may trust an intermediate CA without trusting all that its root has signed.
  X509_STORE_set_flags(trusted, X509_V_FLAG_PARTIAL_CHAIN);
  return check_own_certificate(context, own->get());
}

Status configure(SSL_CTX* context) {
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
  SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
  SSL_CTX_set_alpn_select_cb(context, choose_protocol, nullptr);
  // Every node is both client and server, whichever its certificate was issued as.
  if (SSL_CTX_set_purpose(context, X509_PURPOSE_ANY) != 1 ||
      SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) != 1 ||
      SSL_CTX_set_num_tickets(context, 0) != 1 ||
      SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384") != 1 ||
      SSL_CTX_set_alpn_protos(context, protocol_bytes(), protocols.size()) != 0) {
    return flaw("cannot be used: " + take_openssl_error());
  }
  return {};
}

}  // namespace

Result<TlsContext> make_tls_context(std::string_view pem, const std::string& path) {
  const ExitGuard step;
  if (step.is_too_late()) return exiting();
  start_openssl();
  ERR_clear_error();
  TlsContext context(SSL_CTX_new(TLS_method()), release_unless_exiting<SSL_CTX_free, SSL_CTX>);
  Status status =
      context ? configure(context.get()) : flaw("cannot be used: " + take_openssl_error());
  if (status) status = use_credential(context.get(), pem);
  ERR_clear_error();
  if (status) return context;
  return core::refuse(Code::invalid_config, "the credential {} {}", path, status.message());
}

}  // namespace kvactor::backends::net
