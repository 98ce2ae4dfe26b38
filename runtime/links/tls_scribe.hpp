#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include <caf/io/network/event_handler.hpp>
#include <caf/io/scribe.hpp>

#include "backends/tls/tls_stream.hpp"
#include "runtime/links/multiplexer.hpp"

namespace kvactor::detail {

/// One link of the BASP broker. It is called under the multiplexer's lock, and on that one's thread
/// except to send.
///
/// CAF's own stream waits for a poll before each write, reads until a call finds nothing, and keeps
/// a closed socket until the other end closes too. This one does none of that.
class TlsScribe final : public caf::io::scribe {
 public:
  TlsScribe(Multiplexer& multiplexer, caf::io::connection_handle handle,
            std::shared_ptr<backends::net::TlsStream> stream, std::function<void()> closed);

  /// Gives the broker every whole message that has arrived.
  void receive();
  /// Closes the link at once, and makes the broker forget the node. Do not call it from one of the
  /// broker's handlers.
  void close_now();

  void configure_read(caf::io::receive_policy::config policy) override;
  void ack_writes(bool /*enable*/) override {}
  std::vector<char>& wr_buf() override { return queued_; }
  std::vector<char>& rd_buf() override { return received_; }
  void flush() override;
  void graceful_shutdown() override;
  void add_to_loop() override;
  void remove_from_loop() override;
  [[nodiscard]] std::string addr() const override { return {}; }
  [[nodiscard]] std::uint16_t port() const override { return 0; }

 private:
  using Progress = backends::net::TlsStream::Progress;

  class Events final : public caf::io::network::event_handler {
   public:
    Events(Multiplexer& multiplexer, int descriptor, TlsScribe& scribe);
    /// Leaves the descriptor to the stream.
    ~Events() override;

    void handle_event(caf::io::network::operation operation) override;
    void removed_from_loop(caf::io::network::operation /*operation*/) override {}
    void graceful_shutdown() override {}

   private:
    Multiplexer& multiplexer_;
    TlsScribe& scribe_;
  };

  Progress read_message();
  Progress send();
  void await_room(bool awaits);

  /// Null once it is closed.
  std::shared_ptr<backends::net::TlsStream> stream_;
  Events events_;
  std::function<void()> closed_;

  std::size_t wanted_bytes_ = 0;
  std::vector<char> received_;
  std::span<char> unfilled_;

  std::vector<char> queued_;
  std::vector<char> sending_;
  std::span<const char> unsent_;
  bool awaits_room_ = false;
};

}  // namespace kvactor::detail
