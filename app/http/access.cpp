#include "app/http/access.hpp"

#include <algorithm>
#include <cerrno>
#include <cstdlib>

#include <absl/strings/ascii.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <openssl/crypto.h>

#include "app/input/bad_input.hpp"
#include "backends/file/small_files.hpp"
#include "backends/transport/endpoint.hpp"
#include "runtime/config/text.hpp"

namespace kvactor::app::http {
namespace {

namespace net = backends::net;

constexpr std::size_t max_token_bytes = 1024;

std::string checked_token(std::string_view text, std::string_view source) {
  const std::string_view token = config::trim(text);
  if (token.empty() || token.size() > max_token_bytes ||
      !std::ranges::all_of(token, absl::ascii_isgraph)) {
    throw BadInput(fmt::format("{} must hold one token: 1 to {} printable ASCII characters", source,
                               max_token_bytes));
  }
  return std::string(token);
}

std::string read_token(const std::optional<std::string>& file) {
  if (!file) {
    const char* variable = std::getenv("KVACTOR_HTTP_TOKEN");
    return variable == nullptr || *variable == '\0' ? ""
                                                    : checked_token(variable, "KVACTOR_HTTP_TOKEN");
  }
  const std::optional<std::string> text = net::read_small_file(AT_FDCWD, *file);
  if (!text) {
    throw BadInput(fmt::format("--http-token-file: cannot read {}: {}", *file, net::cause(errno)));
  }
  constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
  return checked_token(
      text->substr(text->starts_with(byte_order_mark) ? byte_order_mark.size() : 0), *file);
}

std::string host_of(std::string_view address) {
  const std::size_t colon = address.rfind(':');
  return config::to_lower(address.ends_with(']') ? address : address.substr(0, colon));
}

/// Whether a web page made the request. Browsers send `Origin` with every POST. Old ones left it
/// out for a form, but a form can carry JSON only as `text/plain` or as multipart.
bool is_from_page(const Access::Headers& headers) {
  const std::string type = config::to_lower(headers("Content-Type").value_or(""));
  return headers("Origin") || headers("Sec-Fetch-Site").value_or("none") != "none" ||
         type.starts_with("text/plain") || type.starts_with("multipart/");
}

}  // namespace

Access::Access(const std::string& address, bool is_loopback, const AccessOptions& options)
    : token_(read_token(options.token_file)),
      address_(address),
      checks_host_(is_loopback && token_.empty() && !options.waives_token) {
  if (options.waives_token && !token_.empty()) {
    throw BadInput("--http-no-token contradicts --http-token-file or KVACTOR_HTTP_TOKEN");
  }
  if (is_loopback || options.waives_token || !token_.empty()) return;
  throw BadInput(fmt::format(
      "--http {} is beyond loopback, so it needs a bearer token: give --http-token-file or "
      "KVACTOR_HTTP_TOKEN, or --http-no-token if everybody on its network is trusted",
      address));
}

std::optional<Response> Access::refuse(const Headers& headers) const {
  if (is_from_page(headers)) {
    return refusal(403, "web pages may not call this: send application/json, and no Origin");
  }
  if (checks_host_ && !is_own_host(headers("Host").value_or("localhost"))) {
    return refusal(403, "the Host is not this server's");
  }
  if (!token_.empty() && !has_token(headers("Authorization").value_or(""))) {
    return refusal(401, "the bearer token is missing or wrong");
  }
  return std::nullopt;
}

bool Access::has_token(std::string_view authorization) const {
  constexpr std::string_view scheme = "bearer ";
  if (config::to_lower(authorization.substr(0, scheme.size())) != scheme) return false;
  const std::string_view given = config::trim(authorization.substr(scheme.size()));
  return given.size() == token_.size() &&
         CRYPTO_memcmp(given.data(), token_.data(), given.size()) == 0;
}

/// Guards against DNS rebinding: any other host name may be a web page's own, which its owner has
/// pointed at loopback.
bool Access::is_own_host(std::string_view host) const {
  const std::string name = host_of(host);
  return name == host_of(address_) || net::is_loopback(name + ":1");
}

}  // namespace kvactor::app::http
