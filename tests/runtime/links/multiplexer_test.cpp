#include "runtime/links/multiplexer.hpp"

#include <future>
#include <thread>
#include <vector>

#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>

#include "actors/base/lent_thread.hpp"
#include "runtime/links/scheduler.hpp"
#include "tests/support/catch.hpp"

namespace kvactor::test {
namespace {

using detail::Multiplexer;

/// Stands for the broker, and notes the thread of each turn. A turn handles one message.
class Mailbag final : public Multiplexer::runnable {
 public:
  explicit Mailbag(std::size_t messages) : turns_(messages) {}

  [[nodiscard]] subtype_t subtype() const override { return io_actor; }

  resume_result resume(caf::execution_unit* /*unit*/, std::size_t /*messages*/) override {
    turns_[handled_].set_value(std::this_thread::get_id());
    return ++handled_ == turns_.size() ? awaiting_message : resume_later;
  }

  std::thread::id thread_of(std::size_t turn) { return turns_[turn].get_future().get(); }

 private:
  std::vector<std::promise<std::thread::id>> turns_;
  std::size_t handled_ = 0;
};

TEST_CASE("a lent thread takes one turn of the broker's, unless the links are in use") {
  caf::actor_system_config config;
  detail::load_scheduler(config);
  caf::actor_system system{config};
  // This thread stands in for the multiplexer's whenever it polls.
  Multiplexer multiplexer(&system);
  const auto broker = caf::make_counted<Mailbag>(2);
  const auto wake_from_another_thread = [&](bool is_lent) {
    const auto wake = [&] {
      broker->ref();
      if (!is_lent) {
        multiplexer.exec_later(broker.get());
      } else {
        const actors::LentThread here(system, 1);
        multiplexer.exec_later(broker.get());
      }
      return std::this_thread::get_id();
    };
    return std::async(std::launch::async, wake).get();
  };

  std::thread::id first = std::this_thread::get_id();
  SECTION("lent") {
    first = wake_from_another_thread(true);
  }
  SECTION("lent, while the links are in use") {
    const auto lock = multiplexer.lock_links();
    wake_from_another_thread(true);
  }
  SECTION("not lent") {
    wake_from_another_thread(false);
  }
  while (multiplexer.try_run_once()) continue;
  CHECK(broker->thread_of(0) == first);
  CHECK(broker->thread_of(1) == std::this_thread::get_id());
  CHECK(broker->unique());
}

}  // namespace
}  // namespace kvactor::test
