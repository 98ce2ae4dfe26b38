#pragma once

#include <memory>
#include <string>

#include "kv_cache_manager/client/include/meta_client.h"

namespace kvactor::test {

struct Reply {
  unsigned status = 0;
  std::string body;
};

/// A connection to a server on loopback. Its calls throw if they fail.
class Connection {
 public:
  explicit Connection(const std::string& address);
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection();

  /// A server may answer and hang up before it has taken all, so that is no failure.
  void send(const std::string& bytes) const;
  [[nodiscard]] Reply receive() const;
  /// Waits for the server to hang up. False if it has not after two minutes.
  [[nodiscard]] bool gets_closed() const;

 private:
  int socket_;
};

inline constexpr const char* usual_headers =
    "Host: localhost\r\nContent-Type: application/json\r\n";

std::string post_text(const std::string& path, const std::string& body,
                      const std::string& headers = usual_headers);
/// On a connection of its own.
Reply round_trip(const std::string& address, const std::string& request);

/// With its quotes.
std::string json_string(const std::string& text);

/// What a connector does: the meta calls as HTTP requests. Null if it cannot register.
std::unique_ptr<kv_cache_manager::MetaClient> scheduler_over_http(const std::string& address,
                                                                  const std::string& config);

}  // namespace kvactor::test
