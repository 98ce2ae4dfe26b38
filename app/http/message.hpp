#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

namespace kvactor::app::http {

/// Probes send no token and are quickly impatient. They learn only whether the node works.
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
  /// anything, with the memory that it needs for that. It waits for room, and is false if none
  /// came.
  std::function<bool(std::uint64_t size_bytes)> reserve_for_answer{};
};

struct Response {
  unsigned status = 200;
  std::string body{};
  const char* type = "application/json";
};

/// Several threads call it at once.
using Handler = std::function<Response(const Request&)>;

/// `cause` needs no escapes.
inline Response refusal(unsigned status, const std::string& cause) {
  return {status, R"({"error":")" + cause + "\"}"};
}

}  // namespace kvactor::app::http
