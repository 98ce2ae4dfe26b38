#include "backends/http/credential.hpp"

#include <cerrno>

#include <fcntl.h>
#include <openssl/pem.h>
#include <unistd.h>

#include "backends/file/small_files.hpp"
#include "backends/tls/openssl.hpp"
#include "core/model/refusal.hpp"

namespace kvactor::backends::http {
namespace {

/// Without this callback, OpenSSL would ask on the host's terminal.
int no_passphrase(char* /*buffer*/, int /*size*/, int /*is_writing*/, void* /*unused*/) {
  return -1;
}

/// Fills in the parts of `credential`. Returns what is wrong with the text, or null.
const char* split_pem(const std::string& pem, Credential& credential) {
  PrivateKey key;
  if (pem.find("PRIVATE KEY-----") != std::string::npos) {
    key.reset(PEM_read_bio_PrivateKey(reader_of(pem).get(), nullptr, no_passphrase, nullptr));
    if (!key) return "has a key that is damaged or needs a passphrase";
    credential.key = to_pem(key.get());
  }
  const auto reader = reader_of(pem);
  while (const Certificate certificate{
      PEM_read_bio_X509(reader.get(), nullptr, no_passphrase, nullptr)}) {
    const bool is_own = key && X509_check_private_key(certificate.get(), key.get()) == 1;
    if (is_own) credential.certificate = to_pem(certificate.get());
    if (!is_own || X509_self_signed(certificate.get(), 0) == 1) {
      credential.authorities += to_pem(certificate.get());
    }
  }
  if (credential.authorities.empty()) return "has no CA certificate";
  if (key && credential.certificate.empty()) return "has a key but no certificate for it";
  return nullptr;
}

}  // namespace

Result<Credential> load_credential(const std::string& setting, const std::string& path) {
  const auto pem = net::read_small_file(AT_FDCWD, path);
  if (!pem) {
    return core::refuse(Code::invalid_config, "{}: {} cannot be read: {}", setting, path,
                        net::cause(errno));
  }
  const ExitGuard step;
  if (step.is_too_late()) return exiting();
  start_openssl();
  Credential credential;
  credential.setting = setting;
  const char* const fault = split_pem(*pem, credential);
  ERR_clear_error();
  if (fault == nullptr) return credential;
  return core::refuse(Code::invalid_config, "{}: {} {}", setting, path, fault);
}

Credential system_authorities() {
  Credential credential;
  credential.setting = "the system's list of authorities";
  // The wheel's libcurl knows only where Debian keeps them.
  for (const char* path : {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
                           "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}) {
    if (access(path, R_OK) != 0) continue;
    credential.authorities_file = path;
    break;
  }
  return credential;
}

}  // namespace kvactor::backends::http
