#pragma once

#include <array>
#include <functional>
#include <string>
#include <thread>

#include "tests/support/catch.hpp"
#include "tests/support/etcd.hpp"

namespace kvactor::test {

/// Waits for the next request of a connection. Empty if the client has closed it.
inline std::string receive_request(int connection) {
  std::array<char, 4096> bytes{};
  const auto size = recv(connection, bytes.data(), bytes.size(), 0);
  return {bytes.data(), size > 0 ? static_cast<std::size_t>(size) : 0};
}

/// Accepts one connection on loopback, and runs `answer` on it once a request has come.
class FakeServer {
 public:
  explicit FakeServer(const std::function<void(int connection)>& answer) {
    REQUIRE(listen(port_.descriptor(), 1) == 0);
    thread_ = std::jthread([this, answer] {
      const int connection = accept4(port_.descriptor(), nullptr, nullptr, SOCK_CLOEXEC);
      if (!receive_request(connection).empty()) answer(connection);
      close(connection);
    });
  }
  ~FakeServer() { shutdown(port_.descriptor(), SHUT_RDWR); }

  [[nodiscard]] const std::string& address() const { return port_.address(); }

 private:
  LoopbackPort port_;
  std::jthread thread_;
};

inline bool say(int connection, const std::string& bytes) {
  return send(connection, bytes.data(), bytes.size(), MSG_NOSIGNAL) >= 0;
}

inline std::string http_response(const std::string& body, const std::string& status = "200 OK") {
  return "HTTP/1.1 " + status + "\r\nContent-Length: " + std::to_string(body.size()) + "\r\n\r\n" +
         body;
}

}  // namespace kvactor::test
