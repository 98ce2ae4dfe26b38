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
  /// For a request to arrive, and for its answer to be taken. Each MiB adds a fifth of it.
  std::chrono::milliseconds timeout = std::chrono::seconds(5);
};

/// An HTTP/1.1 server with a limit on everything that a client can take: connections, time and
/// memory. A slow client holds up no other.
class Server {
 public:
  /// Takes the port, and throws if it cannot or may not.
  explicit Server(const ServerOptions& options);
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  /// Waits for the handlers that are running.
  ~Server();

  /// With the port that it has.
  [[nodiscard]] std::string address() const;

  /// Called once.
  void start(Handler handler);

 private:
  class Daemon;
  std::unique_ptr<Daemon> daemon_;
};

}  // namespace kvactor::app::http
