#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "backends/file/posix_file.hpp"
#include "backends/process/exit.hpp"
#include "backends/tls/tls_context.hpp"

struct ssl_st;

namespace kvactor::backends::net {

/// TLS on a connected, non-blocking socket. The first reads and writes make the handshake. One
/// thread at a time calls it.
class TlsStream {
 public:
  enum class Role : std::uint8_t { client, server };
  /// After `failed`, every call fails.
  enum class Progress : std::uint8_t { done, blocked, failed };

  /// Throws `std::bad_alloc`.
  TlsStream(const TlsContext& context, Descriptor socket, Role role);
  TlsStream(const TlsStream&) = delete;
  TlsStream& operator=(const TlsStream&) = delete;
  ~TlsStream();

  [[nodiscard]] int descriptor() const { return socket_.get(); }

  /// Allows one more system call for reading. That bounds the work for each poll, and saves the
  /// call that would only find the socket empty.
  void became_readable() { may_receive_ = true; }

  Progress handshake();
  /// Fills `rest` from the front, and shortens it. `poll` does not see bytes that are buffered
  /// here, so wait for the socket only after `blocked`.
  Progress read(std::span<char>& rest);
  /// Sends from the front of `rest`, and shortens it. Its bytes may be at another address in the
  /// next call. The result is `done` when the socket has taken everything.
  Progress write(std::span<const char>& rest);

  [[nodiscard]] bool has_unsent() const { return sent_bytes_ < unsent_.size(); }
  /// `bad_credential`, `unreachable` or, during exit, `shut_down`, with a message that continues
  /// "cannot reach ADDRESS: ".
  [[nodiscard]] const Status& failure() const { return failure_; }

 private:
  struct Transport;

  bool is_usable(const ExitGuard& step);
  Progress send_unsent();
  Progress progress_of(int result);
  [[nodiscard]] Status explain_protocol_error() const;

  Descriptor socket_;
  ssl_st* ssl_ = nullptr;
  /// Encrypted records are collected here, so that OpenSSL never has to repeat a write, and several
  /// share a `send`.
  std::vector<char> unsent_;
  std::size_t sent_bytes_ = 0;
  bool may_receive_ = false;
  Status failure_;
};

}  // namespace kvactor::backends::net
