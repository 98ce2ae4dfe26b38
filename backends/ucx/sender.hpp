#pragma once

#include <map>
#include <string>
#include <vector>

#include "backends/ucx/parcel.hpp"
#include "backends/ucx/worker.hpp"

namespace kvactor::backends::ucx {

/// The connection to one receiver. It has a worker to itself: UCX keeps the socket of a closed
/// endpoint open while the worker lives, and on a shared worker it would join this connection with
/// the one in the other direction, so that closing one would fail both.
///
/// UCX 1.13 with assertions aborts a receiver whose sender leaves in the middle of their handshake.
/// So parcels stay out of UCX until a greeting has gone through, and can be failed without leaving.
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

  /// Fails the sends that wait for the greeting. The others end when it is destroyed.
  void dismiss();
  void progress();

  [[nodiscard]] bool has_failed() const { return failure_ != UCS_OK; }
  [[nodiscard]] bool is_greeting() const { return !is_greeted_ && !has_failed(); }
  /// Whether it is time to destroy it.
  [[nodiscard]] bool is_finished() const { return has_failed() || (is_dismissed_ && is_greeted_); }
  Worker& worker() { return worker_; }

 private:
  struct Send {
    Sender* sender;
    std::uint64_t number;
    Header header;
    Payload payload;
    Fabric::Sent ended;
  };

  void greet();
  void post_held();
  void post(Send& send);
  /// Keeps the first failure.
  void note(ucs_status_t status);
  void end(Send& send, ucs_status_t status);

  const Context& context_;
  Endings& endings_;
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
