#pragma once

#include <functional>
#include <string>

namespace kvactor::cli::http {

struct Request {
  std::string method;
  std::string path;
  /// The numeric address by which the client has reached this host.
  std::string local_host;
  std::string body{};
};

/// Its body is JSON.
struct Response {
  unsigned status = 200;
  std::string body{};
};

/// Several threads call it at once.
using Handler = std::function<Response(const Request&)>;

/// `cause` needs no escapes.
inline Response refusal(unsigned status, const std::string& cause) {
  return {status, R"({"error":")" + cause + "\"}"};
}

}  // namespace kvactor::cli::http
