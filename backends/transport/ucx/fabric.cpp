#include <map>
#include <utility>
#include <vector>

#include <poll.h>
#include <sys/eventfd.h>

#include "backends/file/posix_file.hpp"
#include "backends/process/exit.hpp"
#include "backends/process/fork.hpp"
#include "backends/process/signals.hpp"
#include "backends/transport/ucx.hpp"
#include "backends/transport/ucx/address.hpp"
#include "backends/transport/ucx/log.hpp"
#include "backends/transport/ucx/receiver.hpp"
#include "backends/transport/ucx/sender.hpp"

namespace kvactor::backends::ucx {
namespace {

class UcxFabric final : public Fabric {
 public:
  explicit UcxFabric(UcxSettings settings)
      : settings_(std::move(settings)), warnings_(settings_.warn) {}
  UcxFabric(const UcxFabric&) = delete;
  UcxFabric& operator=(const UcxFabric&) = delete;
  ~UcxFabric() override {
    stop();
    while (!endings_.empty()) run_endings();
  }

  Result<std::string> start() override {
    if (receiver_ == nullptr) {
      if (!wake_) return Status(Code::out_of_resources, "UCX: no descriptor is left");
      const auto parameters = choose_parameters(settings_);
      if (!parameters) return parameters.status();
      if (Status status = open(*parameters); !status) {
        stop();
        return status;
      }
    }
    return encode_address(receiver_->worker().address());
  }

  [[nodiscard]] std::string transports() const override { return context_->transports(); }

  void send(const std::string& address, Ticket ticket, std::uint32_t checksum, Memory memory,
            Sent ended) override {
    const ExitGuard step;
    if (step.is_too_late()) return ended(stopped());
    const Log log;
    if (const auto sender = sender_to(address)) {
      (*sender)->send(ticket, checksum, memory, std::move(ended));
      report(log);
    } else {
      endings_.emplace_back(
          [ended = std::move(ended), status = explain(sender, log)] { ended(status); });
    }
  }

  void disconnect(const std::string& address) override {
    const ExitGuard step;
    if (!step.is_too_late()) senders_.erase(address);
  }

  void expect(Ticket ticket, Memory memory, Received ended) override {
    if (ExitGuard().is_too_late()) return ended(stopped(), 0);
    if (receiver_ != nullptr) {
      receiver_->expect(ticket, memory, std::move(ended));
    } else {
      endings_.emplace_back([ended = std::move(ended)] { ended(stopped(), 0); });
    }
  }

  void abandon(Ticket ticket) override {
    if (receiver_ != nullptr) receiver_->abandon(ticket);
  }

  bool progress() override {
    if (receiver_ == nullptr) return false;
    wait(endings_.empty() ? -1 : 0);
    advance();
    run_endings();
    return receiver_ != nullptr;
  }

  void wake() override {
    if (!fork_detector_.is_inherited()) eventfd_write(wake_.get(), 1);
  }

 private:
  static Status stopped() { return {Code::shut_down, "UCX is not running"}; }

  static Status explain(const Status& failure, const Log& log) {
    return {failure.code(), failure.message() + log.details()};
  }

  Status open(const Parameters& parameters) {
    const ExitGuard step;
    if (step.is_too_late()) return stopped();
    const SignalsBlocked blocked;
    const auto library = load_library();
    if (!library) return library.status();

    const Log log;
    context_ = std::make_unique<Context>(**library);
    if (Status status = context_->open(parameters); !status) return explain(status, log);
    receiver_ = std::make_unique<Receiver>(*context_, endings_, warnings_);
    if (Status status = receiver_->open(); !status) return explain(status, log);
    for (const std::string& line : log.lines()) {
      if (Status status = check_keys(parameters.given, line); !status) return status;
    }
    if (const Status status = context_->register_pool(settings_.pool); !status) {
      warnings_.report(status.message());
    }
    report(log);
    return {};
  }

  /// During exit it ends the parcels all the same, and leaves UCX's objects as they are.
  void stop() {
    const Log unheard;
    senders_.clear();
    receiver_.reset();
    context_.reset();
  }

  Result<Sender*> sender_to(const std::string& address) {
    if (receiver_ == nullptr) return stopped();
    if (const auto found = senders_.find(address); found != senders_.end()) {
      if (!found->second.has_failed()) return &found->second;
      senders_.erase(found);
    }
    Sender& sender = senders_.try_emplace(address, *context_, endings_).first->second;
    if (Status status = sender.connect(address); !status) {
      senders_.erase(address);
      return status;
    }
    return &sender;
  }

  /// Rouses the workers that have events. A busy worker shortens the wait, and -1 is no limit.
  void wait(int timeout_ms) {
    workers_.assign({&receiver_->worker()});
    for (auto& [address, sender] : senders_) workers_.push_back(&sender.worker());
    watched_.clear();
    for (const Worker* worker : workers_) {
      if (worker->is_busy() && (timeout_ms < 0 || worker->pause_ms() < timeout_ms)) {
        timeout_ms = worker->pause_ms();
      }
      watched_.push_back({worker->is_busy() ? -1 : worker->descriptor(), POLLIN, 0});
    }
    watched_.push_back({wake_.get(), POLLIN, 0});
    if (poll(watched_.data(), watched_.size(), timeout_ms) <= 0) return;
    for (std::size_t i = 0; i < workers_.size(); ++i) {
      if (watched_[i].revents != 0) workers_[i]->rouse();
    }
    if (eventfd_t count = 0; watched_.back().revents != 0) eventfd_read(wake_.get(), &count);
  }

  void advance() {
    const ExitGuard step;
    if (step.is_too_late()) return stop();
    const Log log;
    receiver_->progress();
    for (auto& [address, sender] : senders_) sender.progress();
    std::erase_if(senders_, [](const auto& entry) { return entry.second.has_failed(); });
    report(log);
  }

  /// Those that they add wait for the next call, so that this one is bounded.
  void run_endings() {
    if (endings_.empty()) return;
    for (const auto& ending : std::exchange(endings_, {})) ending();
  }

  void report(const Log& log) {
    for (const std::string& line : log.lines()) {
      if (!lists_unused_keys(line)) warnings_.report(line);
    }
  }

  UcxSettings settings_;
  Warnings warnings_;
  ForkDetector fork_detector_;
  const Descriptor wake_{[] { return eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK); }};
  Endings endings_;
  std::unique_ptr<Context> context_;
  std::unique_ptr<Receiver> receiver_;
  std::map<std::string, Sender> senders_;
  std::vector<Worker*> workers_;
  std::vector<pollfd> watched_;
};

}  // namespace
}  // namespace kvactor::backends::ucx

namespace kvactor::backends {

std::unique_ptr<core::cluster::Fabric> make_ucx_fabric(UcxSettings settings) {
  ucx::prepare_environment();
  return std::make_unique<ucx::UcxFabric>(std::move(settings));
}

}  // namespace kvactor::backends
