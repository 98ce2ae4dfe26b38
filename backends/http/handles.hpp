#pragma once

#include <functional>
#include <vector>

#include "backends/http/curl.hpp"
#include "backends/process/fork.hpp"

namespace kvactor::backends::http {

/// The libcurl handles of one client, and their descriptors, which no child process keeps.
class Handles {
 public:
  /// `uses_tls` says whether calls on these handles can reach OpenSSL.
  Handles(const Curl& curl, bool uses_tls);
  Handles(const Handles&) = delete;
  Handles& operator=(const Handles&) = delete;
  ~Handles();

  /// Either is null if libcurl could not make it.
  [[nodiscard]] CURL* easy() const { return easy_; }
  [[nodiscard]] CURLM* multi() const { return multi_; }

  /// Runs calls of libcurl that may open or close a socket or use OpenSSL. They must not wait,
  /// because `fork` is held off meanwhile: a child would find OpenSSL's locks taken for good.
  /// Returns false, and runs nothing, if the process is exiting and OpenSSL may be gone.
  [[nodiscard]] bool run(const std::function<void()>& calls);

  /// Whether a connection is open, and its server has neither closed it nor sent anything.
  [[nodiscard]] bool has_idle_connection() const;

  /// Waits up to that long for an event, as `curl_multi_poll` does. Bytes that arrive end the wait
  /// only once there are `least_bytes` of them.
  CURLMcode wait(int longest_ms, int least_bytes);

 private:
  static curl_socket_t open_socket(void* self, curlsocktype, curl_sockaddr* address) noexcept;
  static int close_socket(void* self, curl_socket_t socket) noexcept;

  const Curl& curl_;
  bool uses_tls_;
  CURL* easy_ = nullptr;
  CURLM* multi_ = nullptr;
  std::vector<int> connections_;
  /// The pair behind `curl_multi_wakeup`, which libcurl opens and closes itself.
  std::vector<int> wakeup_sockets_;
};

}  // namespace kvactor::backends::http
