#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "app/http/message.hpp"

namespace kvactor::app::http {

struct AccessOptions {
  std::optional<std::string> token_file;
  bool waives_token = false;
};

/// Decides who may call the server. If there is a token, callers must send it. Requests from web
/// pages are always refused.
class Access {
 public:
  /// Looks up a header of the request.
  using Headers = std::function<std::optional<std::string_view>(const char* name)>;

  /// The token comes from the file, or else from `KVACTOR_HTTP_TOKEN`. Throws `BadInput` if the
  /// address needs a token and there is none.
  Access(const std::string& address, bool is_loopback, const AccessOptions& options);

  /// Returns the error response, or nothing if the request is allowed.
  [[nodiscard]] std::optional<Response> refuse(const Headers& headers) const;

 private:
  [[nodiscard]] bool has_token(std::string_view authorization) const;
  [[nodiscard]] bool is_own_host(std::string_view host) const;

  std::string token_;
  std::string address_;
  bool checks_host_ = false;
};

}  // namespace kvactor::app::http
