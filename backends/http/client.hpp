#pragma once

#include <atomic>
#include <cstddef>
#include <ctime>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "backends/http/credential.hpp"
#include "kvactor/result.hpp"
#include "kvactor/units.hpp"

namespace kvactor::backends::http {

struct Response {
  int status = 0;
  std::string body;
  /// By their names in lower case.
  std::map<std::string, std::string> headers{};
  /// The server's time, if it has told it.
  std::optional<std::time_t> date{};

  /// Empty if there is no such header.
  [[nodiscard]] std::string header(const std::string& name) const {
    const auto found = headers.find(name);
    return found != headers.end() ? found->second : std::string();
  }
};

struct Request {
  /// HOST:PORT.
  std::string server;
  std::string path;
  /// Each is "NAME: VALUE".
  std::vector<std::string> headers;
  /// That of a POST.
  std::string body;
  /// It starts after the host's name is looked up. Otherwise a slow resolver would fail every
  /// request.
  Duration timeout{};
  /// Headers included.
  std::size_t max_response_bytes = 0;
  /// Whether `Client::interrupt` cancels it.
  bool is_interruptible = true;
  /// POST, PUT, or one without a body.
  std::string_view method = "POST";
  /// The body of a PUT.
  std::span<const std::span<const std::byte>> upload{};
  /// If set, the body of a 2xx response goes here piece by piece, and has no limit. By returning
  /// false it ends the request early, as a success. It must neither block nor throw.
  std::function<bool(const Response&, std::string_view piece)> receive{};
  /// If set, the request fails once no byte has moved for this long.
  std::optional<Duration> stall_timeout{};
  /// May be null. Once it is set, the request is `cancelled` within 50 ms.
  const std::atomic<bool>* is_cancelled = nullptr;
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
  virtual Result<Response> send(const Request& request) = 0;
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
