#include "backends/http/exchange.hpp"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <new>
#include <utility>

#include <absl/strings/ascii.h>

namespace kvactor::backends::http {

Exchange::Exchange(const Request& request)
    : request_(request), last_move_(std::chrono::steady_clock::now()) {}

std::size_t Exchange::on_header(char* bytes, std::size_t /*one*/, std::size_t size,
                                void* self) noexcept try {
  auto& exchange = *static_cast<Exchange*>(self);
  exchange.has_moved_ = true;
  exchange.kept_bytes_ += size;
  if (exchange.is_too_long()) return 0;
  exchange.add_header({bytes, size});
  return size;
} catch (const std::bad_alloc&) {
  return 0;
}

void Exchange::add_header(std::string_view line) {
  if (line.starts_with("HTTP/")) {
    // An interim response, such as 100 Continue, may have come first.
    response_ = {};
    awaited_bytes_ = 0;
    line.remove_prefix(std::min(line.find_first_not_of(' ', line.find(' ')), line.size()));
    std::from_chars(line.data(), line.data() + line.size(), response_.status);
  } else if (const std::size_t colon = line.find(':'); colon != std::string_view::npos) {
    std::string value(line.substr(colon + 1));
    absl::StripAsciiWhitespace(&value);
    const std::string name = absl::AsciiStrToLower({line.data(), colon});
    if (name == "content-length" && is_for_receiver()) {
      std::from_chars(value.data(), value.data() + value.size(), awaited_bytes_);
    }
    response_.headers[name] = std::move(value);
  }
}

std::size_t Exchange::on_body(char* bytes, std::size_t /*one*/, std::size_t size,
                              void* self) noexcept try {
  auto& exchange = *static_cast<Exchange*>(self);
  exchange.has_moved_ = true;
  if (exchange.is_for_receiver()) {
    exchange.awaited_bytes_ -= std::min(exchange.awaited_bytes_, size);
    exchange.is_ended_by_receiver_ = !exchange.request_.receive(exchange.response_, {bytes, size});
    return exchange.is_ended_by_receiver_ ? 0 : size;
  }
  exchange.kept_bytes_ += size;
  if (exchange.is_too_long()) return 0;
  exchange.response_.body.append(bytes, size);
  return size;
} catch (const std::bad_alloc&) {
  return 0;
}

std::size_t Exchange::on_upload(char* room, std::size_t /*one*/, std::size_t size,
                                void* self) noexcept {
  auto& exchange = *static_cast<Exchange*>(self);
  exchange.has_moved_ = true;
  std::size_t filled = 0;
  while (filled < size && exchange.span_ < exchange.request_.upload.size()) {
    const auto rest = exchange.request_.upload[exchange.span_].subspan(exchange.offset_in_span_);
    const std::size_t taken = std::min(rest.size(), size - filled);
    if (taken > 0) std::memcpy(room + filled, rest.data(), taken);
    filled += taken;
    exchange.offset_in_span_ += taken;
    if (taken == rest.size()) {
      ++exchange.span_;
      exchange.offset_in_span_ = 0;
    }
  }
  return filled;
}

int Exchange::on_rewind(void* self, curl_off_t offset, int origin) noexcept {
  if (offset != 0 || origin != SEEK_SET) return CURL_SEEKFUNC_CANTSEEK;
  auto& exchange = *static_cast<Exchange*>(self);
  exchange.span_ = 0;
  exchange.offset_in_span_ = 0;
  return CURL_SEEKFUNC_OK;
}

std::size_t Exchange::upload_bytes() const {
  std::size_t size_bytes = 0;
  for (const auto& span : request_.upload) size_bytes += span.size();
  return size_bytes;
}

bool Exchange::has_stalled() {
  if (!request_.stall_timeout) return false;
  const auto now = std::chrono::steady_clock::now();
  if (std::exchange(has_moved_, false)) last_move_ = now;
  return now - last_move_ > *request_.stall_timeout;
}

}  // namespace kvactor::backends::http
