#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include <openssl/ssl.h>

#include "tests/support/etcd.hpp"

namespace kvactor::test {

struct Asked {
  std::string method;
  /// As it was sent, without the query.
  std::string path;
  /// Decoded.
  std::map<std::string, std::string> query;
  /// By their names in lower case.
  std::map<std::string, std::string> headers;
  std::string body;
};

struct Answer {
  enum class End : std::uint8_t { whole, cut_short, stalls };

  int status = 200;
  std::string body{};
  std::vector<std::string> headers{};
  /// Unless it is whole, half of the body is sent. With the status 0, nothing is.
  End end = End::whole;
};

std::string percent_decoded(const std::string& text);

/// An HTTP server for any number of connections. It calls `answer` for one request at a time.
class LoopbackServer {
 public:
  /// With a file that has a key and its certificate, it speaks TLS.
  explicit LoopbackServer(std::function<Answer(const Asked&)> answer, const std::string& pem = {});
  LoopbackServer(const LoopbackServer&) = delete;
  LoopbackServer& operator=(const LoopbackServer&) = delete;
  ~LoopbackServer();

  [[nodiscard]] std::string url() const {
    return (tls_ ? "https://" : "http://") + port_.address();
  }
  [[nodiscard]] std::vector<Asked> requests();
  [[nodiscard]] std::size_t connections();

 private:
  void serve(int connection);

  std::function<Answer(const Asked&)> answer_;
  std::unique_ptr<SSL_CTX, void (*)(SSL_CTX*)> tls_{nullptr, SSL_CTX_free};
  LoopbackPort port_;
  std::mutex mutex_;
  std::vector<Asked> requests_;
  std::vector<int> connections_;
  std::vector<std::jthread> servers_;
  std::jthread acceptor_;
};

}  // namespace kvactor::test
