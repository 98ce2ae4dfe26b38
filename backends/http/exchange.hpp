#pragma once

#include <chrono>
#include <cstddef>

#include "backends/http/client.hpp"
#include "backends/http/curl.hpp"

namespace kvactor::backends::http {

/// libcurl's callbacks for one request. They supply its upload, and collect its response up to the
/// size limit.
class Exchange {
 public:
  explicit Exchange(const Request& request);

  static std::size_t on_header(char* bytes, std::size_t one, std::size_t size, void* self) noexcept;
  static std::size_t on_body(char* bytes, std::size_t one, std::size_t size, void* self) noexcept;
  static std::size_t on_upload(char* room, std::size_t one, std::size_t size, void* self) noexcept;
  /// libcurl starts again on a new connection if the kept one turns out to be closed.
  static int on_rewind(void* self, curl_off_t offset, int origin) noexcept;

  [[nodiscard]] std::size_t upload_bytes() const;
  [[nodiscard]] bool is_too_long() const { return kept_bytes_ > request_.max_response_bytes; }
  [[nodiscard]] bool is_ended_by_receiver() const { return is_ended_by_receiver_; }
  /// How much of the body for `Request::receive` is still to come, or 0 if that is not known.
  [[nodiscard]] std::size_t awaited_bytes() const { return awaited_bytes_; }
  /// Call this after each step of the transfer.
  [[nodiscard]] bool has_stalled();
  Response take_response() { return std::move(response_); }

 private:
  void add_header(std::string_view line);
  [[nodiscard]] bool is_for_receiver() const {
    return request_.receive && response_.status / 100 == 2;
  }

  const Request& request_;
  Response response_;
  std::size_t kept_bytes_ = 0;
  std::size_t awaited_bytes_ = 0;
  bool is_ended_by_receiver_ = false;
  /// The next byte of the upload.
  std::size_t span_ = 0;
  std::size_t offset_in_span_ = 0;
  bool has_moved_ = false;
  std::chrono::steady_clock::time_point last_move_;
};

}  // namespace kvactor::backends::http
