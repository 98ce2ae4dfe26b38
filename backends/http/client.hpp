#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "backends/http/credential.hpp"
#include "kvactor/result.hpp"
#include "kvactor/units.hpp"

namespace kvactor::backends::http {

struct Request {
  /// HOST:PORT.
  std::string server;
  std::string path;
  /// Each is "NAME: VALUE".
  std::vector<std::string> headers;
  std::string body;
  /// It starts after the host's name is looked up. Otherwise a slow resolver would fail every
  /// request.
  Duration timeout{};
  /// Headers included.
  std::size_t max_response_bytes = 0;
  /// Whether `Client::interrupt` cancels it.
  bool is_interruptible = true;
};

struct Response {
  int status = 0;
  std::string body;
};

/// The message of a request whose server hung up without an answer, as a TLS server does when it is
/// sent plain HTTP.
inline constexpr const char* connection_closed = "it closed the connection";

/// A blocking HTTP/1.1 client for one thread at a time, which keeps its last connection open. It
/// talks only to the server that a request names: it uses no proxy and follows no redirect.
class Client {
 public:
  virtual ~Client() = default;

  /// Any HTTP status is a success. A failure is `bad_credential` if either side rejects the other's
  /// certificate, `cancelled` after `interrupt`, and otherwise `unreachable`. Its message calls the
  /// server "it". A request that failed may have taken effect.
  virtual Result<Response> post(const Request& request) = 0;
  /// Makes the next request look its host up again and use a new connection.
  virtual void reconnect() = 0;
  /// Cancels the request in progress and all later ones. Any thread may call this.
  virtual void interrupt() = 0;
};

/// Loads libcurl if need be, and does not connect yet. With a credential the client uses TLS, and
/// trusts only that credential's authorities. Its requests are then `cancelled` once the process is
/// exiting, because OpenSSL may be gone. Plain HTTP still works at that point.
Result<std::unique_ptr<Client>> make_client(std::optional<Credential> credential);

}  // namespace kvactor::backends::http
