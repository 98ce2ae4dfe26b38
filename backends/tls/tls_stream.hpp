#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "backends/file/posix_file.hpp"
#include "backends/process/exit.hpp"
#include "backends/tls/tls_context.hpp"
#include "kvactor/units.hpp"

struct ssl_st;

namespace kvactor::backends::net {

/// TLS on a connected, non-blocking socket. The first reads and writes make the handshake. One
/// thread at a time calls it.
class TlsStream {
 public:
  enum class Role : std::uint8_t { client, server };
  /// After `failed`, every call fails.
  enum class Progress : std::uint8_t { done, blocked, failed };

  /// Throws `std::bad_alloc`. AES-GCM is safe for about 2^24 records under one key, and OpenSSL
  /// does not count them, so the stream asks for a new key after `records_per_key`.
  TlsStream(const TlsContext& context, Descriptor socket, Role role,
            std::size_t records_per_key = std::size_t{1} << 23U);
  TlsStream(const TlsStream&) = delete;
  TlsStream& operator=(const TlsStream&) = delete;
  ~TlsStream();

  [[nodiscard]] int descriptor() const { return socket_.get(); }

  /// Allows one more system call for reading. That bounds the work for each poll, and saves the
  /// call that would only find the socket empty.
  void became_readable() { may_receive_ = true; }
  /// Sets how much one system call reads. With 0, no byte beyond the records that `read` needs is
  /// taken from the socket.
  void read_ahead(std::size_t size_bytes) { read_ahead_bytes_ = size_bytes; }
  /// Ends TLS without a word to the other end. No other call may follow.
  Descriptor release_socket() { return std::move(socket_); }

  Progress handshake();
  /// Whether the other end's first message of the handshake has come.
  [[nodiscard]] bool has_heard_hello() const;
  /// Fills `rest` from the front, and shortens it. `poll` does not see bytes that are buffered
  /// here, so wait for the socket only after `blocked`.
  Progress read(std::span<char>& rest);
  /// Sends from the front of `rest`, and shortens it. Its bytes may be at another address in the
  /// next call. The result is `done` when the socket has taken everything.
  Progress write(std::span<const char>& rest);
  /// These two are the halves of `write`: `seal` encrypts all the bytes, and sends nothing.
  Progress seal(std::span<const char> bytes);
  Progress send_unsent();

  [[nodiscard]] std::size_t unsent_bytes() const { return unsent_.size() - sent_bytes_; }
  [[nodiscard]] bool has_unsent() const { return unsent_bytes() != 0; }
  /// Whether `read` may give something although the socket is empty.
  [[nodiscard]] bool has_unread() const;
  /// Whether the last system call for reading has filled its room.
  [[nodiscard]] bool may_have_more() const { return may_have_more_; }
  /// `bad_credential`, `unreachable` or, during exit, `shut_down`, with a message that continues
  /// "cannot reach ADDRESS: ".
  [[nodiscard]] const Status& failure() const { return failure_; }

 private:
  struct Transport;

  bool is_usable(const ExitGuard& step);
  /// Makes the system call that `became_readable` has allowed. Returns how much it has read.
  std::size_t receive(std::span<char> room);
  Progress progress_of(int result);
  [[nodiscard]] Status explain_protocol_error() const;

  Descriptor socket_;
  ssl_st* ssl_ = nullptr;
  /// Encrypted records are collected here, so that OpenSSL never has to repeat a write, and several
  /// share a `send`.
  std::vector<char> unsent_;
  std::size_t sent_bytes_ = 0;
  std::size_t records_per_key_;
  std::size_t records_ = 0;
  /// Records are read ahead into this buffer. OpenSSL's own would move all that is left of it to
  /// its front for each record.
  std::vector<char> received_;
  std::span<const char> unread_;
  std::size_t read_ahead_bytes_ = 64_KiB;
  bool may_receive_ = false;
  bool may_have_more_ = false;
  Status failure_;
};

}  // namespace kvactor::backends::net
