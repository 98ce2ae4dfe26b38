#pragma once

#include <memory>
#include <string>

#include <openssl/types.h>

namespace kvactor::backends::etcd {

/// Whom a TLS client believes, and how it names itself.
using Trust = std::shared_ptr<SSL_CTX>;

/// Reads a PEM file: the certificates to trust, and optionally a key and its certificate, in any
/// order. The system's authorities are not trusted. Throws a `Failure`.
Trust load_trust(const std::string& path);

}  // namespace kvactor::backends::etcd
