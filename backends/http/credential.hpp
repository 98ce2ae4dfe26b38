#pragma once

#include <string>

#include "kvactor/result.hpp"

namespace kvactor::backends::http {

/// What a TLS client trusts, and how it proves who it is. The parts are PEM text and not OpenSSL's
/// objects, because libcurl may use another copy of OpenSSL.
struct Credential {
  /// The setting that named the file, for error messages.
  std::string setting;
  std::string authorities;
  /// Both are empty for a client without a certificate.
  std::string certificate;
  std::string key;
  /// A PEM file that stands in for `authorities`, if those are empty.
  std::string authorities_file;
};

/// Reads a PEM file that has the certificates to trust, and optionally a key and its certificate,
/// in any order. A bad file is `invalid_config`.
Result<Credential> load_credential(const std::string& setting, const std::string& path);

/// Trusts the authorities that the host's other programs trust.
Credential system_authorities();

}  // namespace kvactor::backends::http
