#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "backends/transport/ucx/parcel.hpp"
#include "backends/transport/ucx/worker.hpp"

namespace kvactor::backends::ucx {

/// The connection to one receiver. It has a worker to itself: UCX keeps the socket of a closed
/// endpoint open while the worker lives, and on a shared worker it would join this connection with
/// the one in the other direction, so that closing one would fail both.
///
/// UCX 1.13 with assertions aborts a receiver if the sender goes while the answer to its handshake
/// waits for the way back to be connected. So the sender first greets with its address, which needs
/// no handshake, and the receiver connects and greets back with its own. The first parcel then
/// starts the handshake, whose answer leaves at once.
class Sender {
 public:
  Sender(const Context& context, Endings& endings)
      : context_(context), endings_(endings), worker_(context) {}
  Sender(const Sender&) = delete;
  Sender& operator=(const Sender&) = delete;
  /// Fails the sends that are left.
  ~Sender();

  Status connect(const std::string& address);
  void send(Fabric::Ticket ticket, std::uint32_t checksum, const Fabric::Memory& memory,
            Fabric::Sent ended);

  void progress();

  [[nodiscard]] bool has_failed() const { return failure_ != UCS_OK; }
  Worker& worker() { return worker_; }

 private:
  struct Send {
    Sender* sender;
    std::uint64_t number;
    Header header;
    Payload payload;
    Fabric::Sent ended;
  };

  void on_greeting(std::string_view greeting);
  void post_held();
  void post(Send& send);
  /// Keeps the first failure.
  void note(ucs_status_t status);
  void end(Send& send, ucs_status_t status);

  const Context& context_;
  Endings& endings_;
  /// It outlives the worker, which may still be sending it.
  std::string greeting_;
  std::string receiver_address_;
  Worker worker_;
  ucp_ep_h endpoint_ = nullptr;
  ucs_status_t failure_ = UCS_OK;
  bool is_greeted_ = false;
  bool is_dismissed_ = false;
  /// The numbers of the sends that UCX does not have yet.
  std::vector<std::uint64_t> held_;
  std::map<std::uint64_t, Send> sends_;
  std::uint64_t next_number_ = 0;
};

}  // namespace kvactor::backends::ucx
