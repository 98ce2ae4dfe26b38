#include "runtime/links/blocking_actor.hpp"

#include <caf/actor_system.hpp>
#include <caf/after.hpp>
#include <caf/event_based_actor.hpp>
#include <caf/send.hpp>
#include <fmt/format.h>

#include "actors/base/detachable.hpp"
#include "backends/process/signals.hpp"
#include "core/observe/log.hpp"
#include "runtime/links/quiet.hpp"

namespace kvactor::detail {

struct BlockingJob {
  BlockingActor::Job run;
};

}  // namespace kvactor::detail

CAF_ALLOW_UNSAFE_MESSAGE_TYPE(kvactor::detail::BlockingJob)

namespace kvactor::detail {
namespace {

class Runner final : public actors::Detachable {
 public:
  Runner(caf::actor_config& config, const char* name, Duration idle, BlockingActor::Job when_idle)
      : Detachable(config), name_(name), idle_(idle), when_idle_(std::move(when_idle)) {
    make_quiet(*this);
  }

 private:
  [[nodiscard]] const char* name() const override { return name_; }

  caf::behavior make_behavior() override {
    auto take = [this](const BlockingJob& job) { run(job.run); };
    if (!when_idle_) return {take};
    return {take, caf::after(idle_) >> [this] { run(when_idle_); }};
  }

  void on_exit() override { when_idle_ = nullptr; }

  /// Later jobs free what earlier ones hold, so the actor must survive a job that throws.
  void run(const BlockingActor::Job& job) const noexcept try {
    job();
  } catch (const std::exception& error) {
    core::log(LogLevel::error, fmt::format("exception in {}: {}", name_, error.what()));
  }

  const char* name_;
  Duration idle_;
  BlockingActor::Job when_idle_;
};

}  // namespace

BlockingActor::BlockingActor(caf::actor_system& system, const char* name, Duration idle,
                             Job when_idle) {
  const backends::SignalsBlocked blocked;
  actor_ = system.spawn<Runner, caf::detached>(name, idle, std::move(when_idle));
}

BlockingActor::~BlockingActor() {
  caf::anon_send_exit(actor_, caf::exit_reason::user_shutdown);
}

void BlockingActor::post(Job job) const {
  caf::anon_send(actor_, BlockingJob{std::move(job)});
}

}  // namespace kvactor::detail
