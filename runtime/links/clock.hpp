#pragma once

#include <utility>

#include <caf/detail/thread_safe_actor_clock.hpp>

#include "actors/base/detachable.hpp"

namespace kvactor::detail {

/// Passes every call on to CAF's clock, with one exception. An actor that ends has its timeouts
/// cancelled, which wakes the clock's thread. One or two of kvactor's own actors end with every
/// load, and those have set none.
class ThriftyClock final : public caf::detail::thread_safe_actor_clock {
 public:
  explicit ThriftyClock(caf::actor_clock& real) : real_(real) {}

  void cancel_timeouts(caf::abstract_actor* actor) override {
    const bool is_ours = dynamic_cast<actors::Detachable*>(actor) != nullptr;
    if (!is_ours || actor->getf(caf::abstract_actor::has_timeout_flag))
      real_.cancel_timeouts(actor);
  }

  void set_ordinary_timeout(time_point when, caf::abstract_actor* actor, caf::atom_value type,
                            std::uint64_t id) override {
    real_.set_ordinary_timeout(when, actor, type, id);
  }
  void set_multi_timeout(time_point when, caf::abstract_actor* actor, caf::atom_value type,
                         std::uint64_t id) override {
    real_.set_multi_timeout(when, actor, type, id);
  }
  void set_request_timeout(time_point when, caf::abstract_actor* actor,
                           caf::message_id id) override {
    real_.set_request_timeout(when, actor, id);
  }
  void cancel_ordinary_timeout(caf::abstract_actor* actor, caf::atom_value type) override {
    real_.cancel_ordinary_timeout(actor, type);
  }
  void cancel_request_timeout(caf::abstract_actor* actor, caf::message_id id) override {
    real_.cancel_request_timeout(actor, id);
  }
  void schedule_message(time_point when, caf::strong_actor_ptr receiver,
                        caf::mailbox_element_ptr content) override {
    real_.schedule_message(when, std::move(receiver), std::move(content));
  }
  void schedule_message(time_point when, caf::group target, caf::strong_actor_ptr sender,
                        caf::message content) override {
    real_.schedule_message(when, std::move(target), std::move(sender), std::move(content));
  }
  void cancel_all() override { real_.cancel_all(); }

 private:
  caf::actor_clock& real_;
};

}  // namespace kvactor::detail
