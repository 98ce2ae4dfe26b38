#include "backends/transport/ucx/upgrade.hpp"

#include <chrono>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include <sys/random.h>

#include "backends/process/exit.hpp"
#include "backends/process/headroom.hpp"
#include "backends/process/signals.hpp"
#include "backends/transport/ucx/agreement.hpp"
#include "core/model/refusal.hpp"

namespace kvactor::backends::ucx {
namespace {

/// UCX may end the process if it runs out of descriptors while it opens a port.
constexpr std::size_t descriptors_per_port = 32;
/// The first streams find their buffers registered.
constexpr std::size_t first_buffers = 4;
/// For this long after RDMA to a peer has failed, new streams to it do not try again.
constexpr std::chrono::minutes retry_pause(1);

/// Stands in on a node that cannot use RDMA.
class NoRdma final : public Rdma {
 public:
  explicit NoRdma(std::string obstacle) : obstacle_(std::move(obstacle)) {}

  std::unique_ptr<Offer> offer(core::cluster::NodeId, bool) override { return nullptr; }
  [[nodiscard]] std::string obstacle() override { return obstacle_; }
  void stop() override {}
  [[nodiscard]] std::string transports() const override { return {}; }
  Status check_pool(std::size_t) const override { return {}; }
  void run() override {}

 private:
  std::string obstacle_;
};

class UcxRdma final : public Rdma, public std::enable_shared_from_this<UcxRdma> {
 public:
  Status open(const Parameters& parameters, const UcxSettings& settings) {
    const ExitGuard step;
    if (step.is_too_late()) return {Code::shut_down, "the process is exiting"};
    pinnings_ = parameters.pinnings;
    if (Status status = check_locked_memory("UCX", 0, pinnings_); !status) return status;
    if (Status status = check_free_descriptors(descriptors_per_port * parameters.ports.size());
        !status) {
      return status;
    }
    ports_ = PortMonitor(parameters.ports);
    auto loop = net::PollLoop::open();
    if (!loop) return loop.status();
    loop_ = *std::move(loop);

    const SignalsBlocked blocked;
    const auto library = load_library();
    if (!library) return library.status();
    version_ = (*library)->version;
    const Log log;
    const Status started = start_router(**library, parameters, settings);
    for (const std::string& line : log.lines()) {
      if (Status status = check_keys(parameters.given, line); !status) return status;
    }
    if (!started) return log.explain(started);
    router_->warnings().report(log);
    return {};
  }

  std::unique_ptr<Offer> offer(core::cluster::NodeId, bool) override {
    Terms terms{version_, {}, address_};
    constexpr ssize_t id_bytes = sizeof terms.stream;
    if (getrandom(terms.stream.data(), id_bytes, 0) != id_bytes) return nullptr;
    const std::lock_guard lock(mutex_);
    if (is_stopped_) return nullptr;
    return std::make_unique<UcxOffer>(shared_from_this(), std::move(terms));
  }

  [[nodiscard]] std::string obstacle() override {
    const std::lock_guard lock(mutex_);
    return obstacle_;
  }

  void stop() override {
    loop_->stop();
    const std::lock_guard lock(mutex_);
    is_stopped_ = true;
  }

  [[nodiscard]] std::string transports() const override { return transports_; }

  Status check_pool(std::size_t size_bytes) const override {
    return check_locked_memory("registering the pool", size_bytes, pinnings_);
  }

  void run() override {
    loop_->add(router_);
    loop_->run();
    router_.reset();
  }

 private:
  class UcxOffer final : public Offer {
   public:
    UcxOffer(std::shared_ptr<UcxRdma> rdma, Terms terms)
        : rdma_(std::move(rdma)), terms_(std::move(terms)) {}

    [[nodiscard]] std::string bytes() const override { return encode_terms(terms_); }

    void complete(std::string theirs, std::unique_ptr<core::link::Stream> tcp,
                  net::Clock::time_point deadline, Upgraded upgraded) override {
      auto there = decode_terms(theirs);
      if (!there) return upgraded(Status(Code::unreachable, "its offer of RDMA is malformed"));
      const auto parties = std::make_shared<Agreement::Parties>(Agreement::Parties{
          terms_, *std::move(there), std::move(tcp), deadline, std::move(upgraded)});
      // The loop runs nothing once `run` has returned.
      rdma_->loop_->post([rdma = rdma_.get(), parties, ports = rdma_->check_ports()] {
        rdma->agree(std::move(*parties), ports);
      });
    }

   private:
    std::shared_ptr<UcxRdma> rdma_;
    Terms terms_;
  };

  /// A peer to which RDMA has failed, and has not worked since.
  struct Setback {
    net::Clock::time_point next_try;
    std::string cause;
  };

  Status start_router(const Library& library, const Parameters& parameters,
                      const UcxSettings& settings) {
    auto context = std::make_unique<Context>(library);
    if (Status status = context->open(parameters); !status) return status;
    transports_ = context->transports();
    std::vector<std::shared_ptr<const Registered>> buffers;
    while (buffers.size() < first_buffers) {
      auto buffer = context->take_buffer();
      if (!buffer) return buffer.status();
      buffers.push_back(*std::move(buffer));
    }
    Context& opened = *context;
    router_ = std::make_shared<Router>(std::move(context), loop_, Warnings(settings.warn),
                                       parameters.max_connections);
    if (Status status = router_->open(); !status) return status;
    address_ = router_->address();

    const Log log;
    if (const Status status = opened.register_pool(settings.pool); !status) {
      router_->warnings().report("blocks are copied once more before RDMA sends them: " +
                                 log.explain(status).message());
    }
    return {};
  }

  /// UCX ends the process if a device refuses a datagram of its handshake, as Soft-RoCE does on a
  /// port that is down. Asking a device can be slow, so UCX's thread does not do it.
  Status check_ports() const { return ports_.check(); }

  void agree(Agreement::Parties parties, Status willingness) {
    const core::cluster::NodeId peer = parties.tcp->peer();
    if (const auto setback = setbacks_.find(peer);
        setback != setbacks_.end() && net::Clock::now() < setback->second.next_try) {
      willingness = {Code::cancelled, setback->second.cause};
    } else if (parties.there.version != version_) {
      // Different versions can end each other's process.
      willingness = core::refuse(Code::incompatible, "that node has UCX {}, and this one {}",
                                 parties.there.version, version_);
    }
    auto report = [this, peer, address = parties.tcp->address()](const Status& outcome) {
      note(peer, address, outcome);
    };
    const auto agreement =
        std::make_shared<Agreement>(loop_, router_, std::move(parties), std::move(report));
    agreement->begin(willingness);
    loop_->add(agreement);
  }

  void note(core::cluster::NodeId peer, const std::string& address, const Status& outcome) {
    std::string obstacle;
    if (outcome) {
      setbacks_.erase(peer);
    } else {
      obstacle = fmt::format("RDMA is not used with {}: {}", address, outcome.message());
    }
    if (!outcome && outcome.code() != Code::cancelled) {
      const Setback setback{net::Clock::now() + retry_pause, outcome.message()};
      if (setbacks_.insert_or_assign(peer, setback).second) {
        router_->warnings().report(obstacle + "; blocks go over TCP");
      }
    }
    const std::lock_guard lock(mutex_);
    obstacle_ = std::move(obstacle);
  }

  // These do not change after `open`.
  std::shared_ptr<net::PollLoop> loop_;
  PortMonitor ports_;
  std::size_t pinnings_ = 0;
  std::string version_;
  std::string address_;
  std::string transports_;

  // These belong to the loop's thread.
  std::shared_ptr<Router> router_;
  std::map<core::cluster::NodeId, Setback> setbacks_;

  std::mutex mutex_;
  /// Why the latest stream stayed on TCP, if it did.
  std::string obstacle_;
  bool is_stopped_ = false;
};

}  // namespace

Result<std::shared_ptr<Rdma>> start_with(const Result<Parameters>& parameters,
                                         const UcxSettings& settings) {
  Status status = parameters.status();
  if (status) {
    const auto rdma = std::make_shared<UcxRdma>();
    status = rdma->open(*parameters, settings);
    if (status) return std::shared_ptr<Rdma>(rdma);
  }
  if (status.code() == Code::invalid_config) return status;
  if (status.code() != Code::miss && settings.warn) {
    settings.warn(fmt::format("RDMA is not used: {}; blocks go over TCP", status.message()));
  }
  return std::shared_ptr<Rdma>(std::make_shared<NoRdma>(status.message()));
}

}  // namespace kvactor::backends::ucx

namespace kvactor::backends {

Result<std::shared_ptr<Rdma>> start_rdma(const UcxSettings& settings) {
  return ucx::start_with(ucx::choose_parameters(settings, ucx::find_hardware()), settings);
}

}  // namespace kvactor::backends
