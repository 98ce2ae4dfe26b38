#pragma once

#include <functional>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "core/cluster/devices.hpp"

namespace kvactor::test {

/// The fabric between simulated hosts. A parcel is read and written at the moment that it arrives,
/// which is the worst one for a node that has let go of its memory too early.
class SimFabric {
 public:
  using Fabric = core::cluster::Fabric;

  /// Whether parcels move between these two addresses now.
  std::function<bool(const std::string& from, const std::string& to)> is_open;
  /// So many of the next parcels arrive with one bit wrong.
  std::size_t parcels_to_damage = 0;
  /// So many are lost, while their sender hears that all is well.
  std::size_t parcels_to_lose = 0;
  /// If set, a send ends at once, as into a socket's buffer, and only so many more parcels arrive.
  std::optional<std::size_t> trickle;

  std::unique_ptr<Fabric> attach(std::string address);
  /// Delivers one parcel, if any can be.
  bool step();
  [[nodiscard]] std::size_t parcels_in_flight() const { return parcels_.size(); }

 private:
  class Port;
  struct Parcel {
    std::string from;
    std::string to;
    Fabric::Ticket ticket = 0;
    std::uint32_t checksum = 0;
    Fabric::Memory memory;
    Fabric::Sent sent;
  };
  struct Expectation {
    Fabric::Memory memory;
    Fabric::Received received;
  };

  void fail(const std::function<bool(const Parcel&)>& which);

  std::list<Parcel> parcels_;
  std::map<std::pair<std::string, Fabric::Ticket>, Expectation> expected_;
};

}  // namespace kvactor::test
