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

/// Who may call a server: whoever has its token, if there is one, and never a web page.
class Access {
 public:
  /// The value of a request's header, if it has that.
  using Headers = std::function<std::optional<std::string_view>(const char* name)>;

  /// For a server at this address. The token is the file's, or `KVACTOR_HTTP_TOKEN`. Throws
  /// `BadInput` if one is needed and there is none.
  Access(const std::string& address, bool is_loopback, const AccessOptions& options);

  /// Nothing, if the request may go on.
  [[nodiscard]] std::optional<Response> refuse(const Headers& headers) const;

 private:
  [[nodiscard]] bool has_token(std::string_view authorization) const;
  [[nodiscard]] bool is_own_host(std::string_view host) const;

  std::string token_;
  std::string address_;
  bool checks_host_ = false;
};

}  // namespace kvactor::app::http
