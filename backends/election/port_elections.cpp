#include <cerrno>

#include "backends/election/elections.hpp"
#include "backends/file/small_files.hpp"
#include "backends/transport/socket.hpp"
#include "core/model/refusal.hpp"

namespace kvactor::backends::net {
namespace {

using core::cluster::Election;
using core::cluster::Leadership;

/// The TCP port on which this node listens while it leads.
class Port {
 public:
  explicit Port(Acceptor acceptor) : acceptor_(std::move(acceptor)) {}

  /// Returns 0 or an `errno`.
  int open(const Endpoint& endpoint) {
    if (is_open()) return 0;
    Descriptor socket = listen_on(endpoint);
    if (!socket) return errno;
    number_ = Endpoint::of(socket).port();
    listener_.emplace(acceptor_, std::move(socket));
    return 0;
  }
  void close() { listener_.reset(); }

  [[nodiscard]] bool is_open() const { return listener_.has_value(); }
  [[nodiscard]] std::uint16_t number() const { return number_; }

 private:
  Acceptor acceptor_;
  std::optional<Listener> listener_;
  std::uint16_t number_ = 0;
};

Status cannot_listen(const Endpoint& endpoint, int error) {
  return core::refuse(Code::unreachable, "cannot listen on {} (cluster.listen): {}",
                      make_address(endpoint.host(), endpoint.port()), cause(error));
}

/// Where a process of this host finds whoever listens there.
std::string local_address(const Endpoint& listen, std::uint16_t port) {
  return make_address(listen.is_wildcard() ? "127.0.0.1" : listen.host(), port);
}

class FixedElection final : public Election {
 public:
  FixedElection(Addresses addresses, Acceptor acceptor)
      : addresses_(std::move(addresses)), port_(std::move(acceptor)) {}

  Result<Leadership> poll() override {
    if (!addresses_.listen || (!port_.is_open() && !addresses_.may_lead())) {
      return Leadership{.address = addresses_.leader.value_or("")};
    }
    const Endpoint& listen = *addresses_.listen;
    const int error = port_.open(listen);
    if (error != 0 && error != EADDRINUSE) return cannot_listen(listen, error);
    return Leadership{.is_mine = port_.is_open(), .address = leader_address(), .can_lead = true};
  }

  Result<Leadership> abstain() override {
    port_.close();
    return Leadership{.address = leader_address()};
  }

 private:
  [[nodiscard]] std::string leader_address() const {
    if (addresses_.leader || !addresses_.listen) return addresses_.leader.value_or("");
    const Endpoint& listen = *addresses_.listen;
    return local_address(listen, port_.is_open() ? port_.number() : listen.port());
  }

  Addresses addresses_;
  Port port_;
};

class ListeningEtcdElection final : public Election {
 public:
  ListeningEtcdElection(Addresses addresses, Acceptor acceptor)
      : addresses_(std::move(addresses)), port_(std::move(acceptor)) {}

  Status start(EtcdSettings settings) {
    settings.candidacy = [this] { return campaign(); };
    auto made = make_etcd_election(std::move(settings));
    etcd_ = std::move(*made);
    return made.status();
  }

  Result<Leadership> poll() override {
    Result<Leadership> outcome = etcd_->poll();
    // The port stays open after a failure, because etcd may hold this node's address all the same.
    if (outcome && !outcome->is_mine) {
      port_.close();
      // A node on loopback must not replace a leader that other hosts can reach.
      outcome->can_lead =
          addresses_.listen && (!addresses_.listen->is_loopback() || is_loopback(outcome->address));
    }
    if (outcome->is_mine) outcome->address = advertised_;
    return outcome;
  }

  /// The successor may need the same port.
  Result<Leadership> abstain() override {
    Result<Leadership> outcome = etcd_->abstain();
    if (outcome || outcome.code() == Code::not_leader) port_.close();
    if (!outcome) return Status(Code::unreachable, outcome.message());
    return outcome;
  }

  void interrupt() override { etcd_->interrupt(); }

 private:
  Result<std::string> campaign() {
    if (!addresses_.listen) {
      return Status(Code::unreachable,
                    "the cluster has no leader, and this node cannot lead: set cluster.listen");
    }
    const Endpoint& listen = *addresses_.listen;
    const auto host = advertised_host(listen, addresses_.etcd);
    if (!host) return host.status();
    if (const int error = port_.open(listen); error != 0) return cannot_listen(listen, error);
    advertised_ = make_address(*host, port_.number());
    return advertised_;
  }

  Addresses addresses_;
  Port port_;
  std::string advertised_;
  std::unique_ptr<Election> etcd_;
};

}  // namespace

std::unique_ptr<Election> make_fixed_election(Addresses addresses, Acceptor acceptor) {
  return std::make_unique<FixedElection>(std::move(addresses), std::move(acceptor));
}

Result<std::unique_ptr<Election>> make_listening_etcd_election(EtcdSettings settings,
                                                               Addresses addresses,
                                                               Acceptor acceptor) {
  auto election =
      std::make_unique<ListeningEtcdElection>(std::move(addresses), std::move(acceptor));
  if (Status status = election->start(std::move(settings)); !status) return status;
  return std::unique_ptr<Election>(std::move(election));
}

}  // namespace kvactor::backends::net
