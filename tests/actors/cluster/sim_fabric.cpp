#include "tests/actors/cluster/sim_fabric.hpp"

#include <algorithm>
#include <utility>
#include <vector>

#include "core/assert.hpp"

namespace kvactor::test {

class SimFabric::Port final : public Fabric {
 public:
  Port(SimFabric& fabric, std::string address) : fabric_(fabric), address_(std::move(address)) {}
  Port(const Port&) = delete;
  Port& operator=(const Port&) = delete;
  ~Port() override {
    fabric_.fail(
        [this](const Parcel& each) { return each.from == address_ || each.to == address_; });
    std::erase_if(fabric_.expected_, [this](const auto& each) {
      if (each.first.first == address_) each.second.received({Code::shut_down, "closed"}, 0);
      return each.first.first == address_;
    });
  }

  Result<std::string> start() override { return address_; }

  void send(const std::string& address, Ticket ticket, std::uint32_t checksum, Memory memory,
            Sent ended) override {
    if (fabric_.trickle) std::exchange(ended, [](const Status&) {})({});
    fabric_.parcels_.push_back(
        {address_, address, ticket, checksum, std::move(memory), std::move(ended)});
  }

  void disconnect(const std::string& address) override {
    fabric_.fail([&](const Parcel& each) { return each.from == address_ && each.to == address; });
  }

  void expect(Ticket ticket, Memory memory, Received ended) override {
    fabric_.expected_[{address_, ticket}] = {std::move(memory), std::move(ended)};
  }

  void abandon(Ticket ticket) override {
    if (std::ranges::count(fabric_.parcels_, ticket, &Parcel::ticket) != 0) return;
    if (const auto ended = fabric_.expected_.extract({address_, ticket})) {
      ended.mapped().received({Code::cancelled, "abandoned"}, 0);
    }
  }

  bool progress() override { return false; }
  void wake() override {}

 private:
  SimFabric& fabric_;
  std::string address_;
};

std::unique_ptr<SimFabric::Fabric> SimFabric::attach(std::string address) {
  return std::make_unique<Port>(*this, std::move(address));
}

void SimFabric::fail(const std::function<bool(const Parcel&)>& which) {
  const Status broken(Code::unreachable, "the connection is broken");
  std::erase_if(parcels_, [&](const Parcel& parcel) {
    if (!which(parcel)) return false;
    parcel.sent(broken);
    if (const auto ended = expected_.extract({parcel.to, parcel.ticket})) {
      ended.mapped().received(broken, 0);
    }
    return true;
  });
}

bool SimFabric::step() {
  const auto next = std::ranges::find_if(
      parcels_, [this](const Parcel& each) { return is_open(each.from, each.to); });
  if (next == parcels_.end() || trickle == 0) return false;
  if (trickle) --*trickle;
  const Parcel parcel = std::move(*next);
  parcels_.erase(next);
  if (parcels_to_lose != 0) {
    --parcels_to_lose;
  } else if (const auto ended = expected_.extract({parcel.to, parcel.ticket})) {
    std::vector<std::byte> bytes;
    for (const auto span : parcel.memory) bytes.insert(bytes.end(), span.begin(), span.end());
    if (parcels_to_damage != 0) {
      --parcels_to_damage;
      bytes[bytes.size() / 2] ^= std::byte{1};
    }
    std::span<const std::byte> rest = bytes;
    for (const auto span : ended.mapped().memory) {
      KVACTOR_ASSERT(span.size() <= rest.size());
      std::ranges::copy(rest.first(span.size()), span.begin());
      rest = rest.subspan(span.size());
    }
    KVACTOR_ASSERT(rest.empty());
    ended.mapped().received({}, parcel.checksum);
  }
  parcel.sent({});
  return true;
}

}  // namespace kvactor::test
