#include "backends/tls/credential.hpp"

#include <cerrno>
#include <cstdint>

#include <fcntl.h>
#include <openssl/rand.h>
#include <openssl/x509v3.h>

#include "backends/file/small_files.hpp"
#include "backends/tls/openssl.hpp"
#include "core/model/refusal.hpp"

namespace kvactor::backends::net {
namespace {

// These dates are valid by any host's clock. The second is RFC 5280's way to say "never".
constexpr const char* valid_from = "19700101000000Z";
constexpr const char* valid_until = "99991231235959Z";

bool extend(X509* certificate, int id, const char* value) {
  const Owned<X509_EXTENSION, X509_EXTENSION_free> extension(
      X509V3_EXT_conf_nid(nullptr, nullptr, id, value));
  return extension && X509_add_ext(certificate, extension.get(), -1) == 1;
}

bool self_sign(X509* certificate, EVP_PKEY* key) {
  std::uint64_t serial = 0;
  if (RAND_bytes(reinterpret_cast<unsigned char*>(&serial), sizeof serial) != 1) return false;
  // Issuers are found by name, so a file can hold two of these CAs only if their names differ.
  const std::string name = fmt::format("kvactor cluster {:016x}", serial);
  X509_NAME* subject = X509_get_subject_name(certificate);
  return X509_set_version(certificate, X509_VERSION_3) == 1 &&
         ASN1_INTEGER_set_uint64(X509_get_serialNumber(certificate), serial | 1U) == 1 &&
         X509_NAME_add_entry_by_NID(subject, NID_commonName, MBSTRING_ASC,
                                    reinterpret_cast<const unsigned char*>(name.c_str()), -1, -1,
                                    0) == 1 &&
         X509_set_issuer_name(certificate, subject) == 1 &&
         ASN1_TIME_set_string_X509(X509_getm_notBefore(certificate), valid_from) == 1 &&
         ASN1_TIME_set_string_X509(X509_getm_notAfter(certificate), valid_until) == 1 &&
         X509_set_pubkey(certificate, key) == 1 &&
         extend(certificate, NID_basic_constraints, "critical,CA:TRUE") &&
         extend(certificate, NID_key_usage, "critical,digitalSignature,keyCertSign") &&
         X509_sign(certificate, key, EVP_sha256()) > 0;
}

}  // namespace

Result<std::string> make_credential() {
  const ExitGuard step;
  if (step.is_too_late()) return exiting();
  start_openssl();
  ERR_clear_error();
  const Owned<EVP_PKEY, EVP_PKEY_free> key(EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"));
  const Owned<X509, X509_free> certificate(X509_new());
  if (!key || !certificate || !self_sign(certificate.get(), key.get())) {
    return core::refuse(Code::internal_error, "cannot make a credential: {}", take_openssl_error());
  }
  return to_pem(key.get()) + to_pem(certificate.get());
}

Status write_new_credential(const std::string& path) {
  const auto pem = make_credential();
  if (!pem) return pem.status();
  if (write_private_file(AT_FDCWD, path, *pem)) return {};
  if (errno == EEXIST) {
    return core::refuse(Code::invalid_argument, "{} exists, and a credential is never overwritten",
                        path);
  }
  return core::refuse(Code::file_io_error, "cannot write {}: {}", path, cause(errno));
}

}  // namespace kvactor::backends::net
