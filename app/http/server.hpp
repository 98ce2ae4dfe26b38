#pragma once

#include <chrono>
#include <memory>
#include <string>

#include "app/http/access.hpp"
#include "app/http/message.hpp"

namespace kvactor::app::http {

struct ServerOptions {
  /// HOST:PORT. Port 0 picks a free one.
  std::string address;
  AccessOptions access{};
  /// How long a client may take to send a request, or to receive an answer. Each MiB adds a fifth
  /// of it.
  std::chrono::milliseconds timeout = std::chrono::seconds(5);
};

/// An HTTP/1.1 server with a limit on everything that a client can take: connections, time and
/// memory. A slow client holds up no other.
class Server {
 public:
  /// Listens on the address. Throws if that fails, or if the address needs a token and has none.
  explicit Server(const ServerOptions& options);
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  /// Waits for the handlers that are running.
  ~Server();

  /// The address, with the port that was actually bound.
  [[nodiscard]] std::string address() const;

  /// Starts to serve requests. Call it once.
  void start(Handler handler);

 private:
  class Daemon;
  std::unique_ptr<Daemon> daemon_;
};

}  // namespace kvactor::app::http
