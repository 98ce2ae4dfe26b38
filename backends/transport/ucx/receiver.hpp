#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "backends/transport/ucx/log.hpp"
#include "backends/transport/ucx/parcel.hpp"
#include "backends/transport/ucx/worker.hpp"

namespace kvactor::backends::ucx {

/// Takes the parcels of all senders.
class Receiver {
 public:
  Receiver(const Context& context, Endings& endings, Warnings& warnings)
      : context_(context), endings_(endings), warnings_(warnings), worker_(context) {}
  Receiver(const Receiver&) = delete;
  Receiver& operator=(const Receiver&) = delete;
  /// Fails the expectations that are left.
  ~Receiver();

  Status open();
  void expect(Fabric::Ticket ticket, const Fabric::Memory& memory, Fabric::Received ended);
  void abandon(Fabric::Ticket ticket);
  void progress();

  Worker& worker() { return worker_; }

 private:
  struct Expectation {
    Receiver* receiver;
    Fabric::Ticket ticket;
    Payload payload;
    Fabric::Received ended;
    std::uint32_t checksum = 0;
    bool is_arriving = false;
  };

  /// Until then, the sender holds its parcels back. The answer is this worker's address as bytes.
  /// Unlike a sender's, it is not text, so no receiver would answer it in turn.
  Status greet_back(const std::string& greeting);
  ucs_status_t take(const Header& header, void* data, std::size_t size_bytes,
                    const ucp_am_recv_param_t& message);
  void end(Expectation& expectation, ucs_status_t status);
  void end(Expectation& expectation, const Status& outcome);

  const Context& context_;
  Endings& endings_;
  Warnings& warnings_;
  Worker worker_;
  std::map<Fabric::Ticket, Expectation> expectations_;
  /// One for each sender.
  std::set<ucp_ep_h> endpoints_;
  /// UCX's callbacks leave these for `progress`.
  std::vector<std::string> greetings_;
  std::vector<ucp_ep_h> failed_;
};

}  // namespace kvactor::backends::ucx
