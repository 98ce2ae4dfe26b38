#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

namespace kvactor::app::http {

/// Whether the path is a health probe's. Probes need no token and wait for no other request, since
/// they time out quickly and learn only whether the node works.
inline bool is_probe(std::string_view path) {
  return path == "/healthz" || path == "/readyz";
}

struct Request {
  std::string method;
  std::string path;
  /// The numeric address by which the client has reached this host.
  std::string local_host;
  std::string body{};
  /// A handler whose answer may be much larger than the request calls this once, before it changes
  /// anything, with the memory that the answer needs. It waits for that memory, and returns false
  /// after a timeout.
  std::function<bool(std::uint64_t size_bytes)> reserve_for_answer{};
};

struct Response {
  unsigned status = 200;
  std::string body{};
  const char* type = "application/json";
};

/// Answers a request. Several threads call it at once.
using Handler = std::function<Response(const Request&)>;

/// An error response. `cause` must have no character that JSON escapes.
inline Response refusal(unsigned status, const std::string& cause) {
  return {status, R"({"error":")" + cause + "\"}"};
}

}  // namespace kvactor::app::http
