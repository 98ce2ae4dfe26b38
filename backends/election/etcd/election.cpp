#include <algorithm>
#include <atomic>
#include <chrono>
#include <utility>

#include "backends/election/etcd.hpp"
#include "backends/election/etcd/gateway.hpp"
#include "backends/transport/endpoint.hpp"

namespace kvactor::backends {
namespace {

using namespace std::chrono_literals;
using core::cluster::Leadership;

constexpr Duration revoke_timeout = 500ms;

/// Short enough for a leader to get past a frozen endpoint before its lease ends, and long enough
/// for etcd to sync a write.
Duration request_timeout(Duration lease) {
  return std::clamp<Duration>(lease / 3, 500ms, 2s);
}

bool is_address(const std::string& text) {
  return !text.empty() && std::ranges::all_of(text, [](char c) { return c > ' ' && c <= '~'; });
}

template <class T, class Body>
Result<T> without_throwing(Body body) {
  try {
    return body();
  } catch (const etcd::Failure& failure) {
    return Status(failure.code(), failure.what());
  } catch (const std::exception& error) {
    return Status(Code::internal_error, error.what());
  }
}

void check_endpoints(const std::vector<std::string>& endpoints) {
  if (endpoints.empty())
    throw etcd::Failure("cluster.etcd names no endpoint", Code::invalid_config);
  for (const std::string& each : endpoints) {
    const std::string host = net::host_of(each);
    if (host.empty() || host == each || host.find('/') != std::string::npos ||
        net::port_of(each) == 0) {
      throw etcd::Failure("cluster.etcd: '" + each + "' is not HOST:PORT", Code::invalid_config);
    }
  }
}

etcd::Gateway gateway_for(const EtcdSettings& settings) {
  check_endpoints(settings.endpoints);
  std::optional<http::Credential> credential;
  if (settings.credential) {
    auto loaded = http::load_credential("cluster.etcd_credential", *settings.credential);
    if (!loaded) throw etcd::Failure(loaded.message(), loaded.code());
    credential = *std::move(loaded);
  }
  auto client = http::make_client(std::move(credential));
  if (!client) throw etcd::Failure("cluster.etcd: " + client.message(), client.code());
  return {*std::move(client),
          {.endpoints = settings.endpoints,
           .timeout = request_timeout(settings.lease),
           .uses_tls = settings.credential.has_value()}};
}

std::string key_prefix(const EtcdSettings& settings) {
  return "/kvactor/" + settings.cluster + '/';
}

class EtcdRecords final : public core::cluster::Records {
 public:
  explicit EtcdRecords(const EtcdSettings& settings)
      : prefix_(key_prefix(settings)), gateway_(gateway_for(settings)) {}

  Result<std::string> read(const std::string& name) override {
    return without_throwing<std::string>([&] {
      etcd::Entry entry = gateway_.get(prefix_ + name).value_or(etcd::Entry{});
      last_read_ = {name, entry.revision};
      return std::move(entry.value);
    });
  }

  /// Fails if the record has changed since it was read, so that a former leader cannot undo what
  /// its successor has written.
  Status write(const std::string& name, const std::string& bytes) override {
    const std::int64_t revision = last_read_.first == name ? last_read_.second : 0;
    const Result<bool> is_replaced = without_throwing<bool>(
        [&] { return gateway_.replace(prefix_ + name, {.value = bytes, .revision = revision}); });
    if (!is_replaced || *is_replaced) return is_replaced.status();
    return {Code::unreachable, "another node has changed the cluster's record in etcd"};
  }

 private:
  /// The record's name and revision.
  std::pair<std::string, std::int64_t> last_read_;
  std::string prefix_;
  etcd::Gateway gateway_;
};

class EtcdElection final : public core::cluster::Election {
 public:
  explicit EtcdElection(EtcdSettings settings)
      : key_(key_prefix(settings) + "leader"),
        lifetime_(std::max(1s, std::chrono::ceil<std::chrono::seconds>(settings.lease))),
        candidacy_(std::move(settings.candidacy)),
        gateway_(gateway_for(settings)) {}

  ~EtcdElection() override {
    if (lease_ == 0) return;
    // If this fails, the lease expires.
    (void)without_throwing<bool>([&] {
      revoke();
      return true;
    });
  }

  Result<Leadership> poll() override {
    return without_throwing<Leadership>([&] { return find_leader(); });
  }

  Result<Leadership> abstain() override {
    return without_throwing<Leadership>([&] {
      if (lease_ != 0) revoke();
      auto leader = gateway_.get(key_);
      if (leader && lease_ != 0 && leader->lease == lease_) {
        throw etcd::Failure("etcd has not ended this node's lease");
      }
      lease_ = 0;
      if (!leader) throw etcd::Failure("etcd has no leader under " + key_, Code::not_leader);
      return follow(*std::move(leader));
    });
  }

  void interrupt() override { gateway_.interrupt(); }

 private:
  using Clock = std::chrono::steady_clock;

  Leadership find_leader() {
    const Clock::time_point began = Clock::now();
    if (lease_ != 0 && !gateway_.renew(lease_)) lease_ = 0;
    auto found = gateway_.get(key_);
    auto leader = found ? *std::move(found) : campaign();
    // The lease identifies the leader. The address may be that of this node's previous process.
    if (lease_ != 0 && leader.lease == lease_) return lead(began + lifetime_);
    lease_ = 0;
    return follow(std::move(leader));
  }

  /// Each lease is a term, and it lasts at least until `expiry`.
  Leadership lead(Clock::time_point expiry) {
    if (std::exchange(term_, lease_) != lease_) {
      expiry_ = std::make_shared<std::atomic<Clock::time_point>>();
    }
    *expiry_ = expiry;
    return {.is_mine = true,
            .term = static_cast<std::uint64_t>(term_),
            .is_held = [until = expiry_] { return Clock::now() < until->load(); }};
  }

  /// Another node may be elected as soon as etcd has the request.
  void revoke() {
    if (expiry_) *expiry_ = Clock::time_point::min();
    gateway_.revoke(lease_, revoke_timeout);
  }

  [[nodiscard]] Leadership follow(etcd::Entry leader) const {
    if (!is_address(leader.value)) throw etcd::Failure("etcd's key " + key_ + " holds no address");
    return {.address = std::move(leader.value)};
  }

  etcd::Entry campaign() {
    const auto address = candidacy_();
    if (!address) {
      lease_ = 0;
      throw etcd::Failure("etcd has no leader under " + key_ +
                          ", and this node cannot lead: " + address.message());
    }
    if (lease_ == 0) lease_ = gateway_.grant(lifetime_);
    return gateway_.create(key_, {*address, lease_});
  }

  std::string key_;
  std::chrono::seconds lifetime_;
  std::function<Result<std::string>()> candidacy_;
  etcd::Gateway gateway_;
  /// The lease is kept for as long as the key may be attached to it, since a write that got no
  /// answer may have succeeded.
  etcd::Lease lease_ = 0;
  /// The lease on which this node has led last, and when that runs out.
  etcd::Lease term_ = 0;
  std::shared_ptr<std::atomic<Clock::time_point>> expiry_;
};

}  // namespace

Result<std::unique_ptr<core::cluster::Election>> make_etcd_election(EtcdSettings settings) {
  using Made = std::unique_ptr<core::cluster::Election>;
  return without_throwing<Made>(
      [&]() -> Made { return std::make_unique<EtcdElection>(std::move(settings)); });
}

Result<std::shared_ptr<core::cluster::Records>> make_etcd_records(const EtcdSettings& settings) {
  using Made = std::shared_ptr<core::cluster::Records>;
  return without_throwing<Made>([&]() -> Made { return std::make_shared<EtcdRecords>(settings); });
}

}  // namespace kvactor::backends
