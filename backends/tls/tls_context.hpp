#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "kvactor/result.hpp"

struct ssl_ctx_st;

namespace kvactor::backends::net {

/// Mutual TLS 1.3 with one credential, for both ends of a link.
using TlsContext = std::shared_ptr<ssl_ctx_st>;

/// The PEM text holds, in any order, a private key, its certificate and the CAs whose certificates
/// are members. A failure is `invalid_config`, and names `path`.
Result<TlsContext> make_tls_context(std::string_view pem, const std::string& path);

}  // namespace kvactor::backends::net
