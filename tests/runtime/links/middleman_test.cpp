#include "runtime/links/middleman.hpp"

#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <caf/send.hpp>

#include "runtime/links/scheduler.hpp"
#include "tests/support/catch.hpp"

namespace kvactor::test {
namespace {

TEST_CASE("the broker is freed although its own heartbeat reaches it as it ends") {
  caf::actor_addr address;
  bool has_sent = false;
  {
    caf::actor_system_config config;
    detail::load_scheduler(config);
    detail::load_middleman(config, 1, std::chrono::hours(1));
    caf::actor_system system{config};
    const auto broker = detail::basp_broker_of(system);
    address = broker.address();
    broker->attach_functor([&] {
      const auto self = caf::actor_cast<caf::actor>(address);
      caf::send_as(self, self, caf::tick_atom::value);
      has_sent = true;
    });
  }
  CHECK(has_sent);
  CHECK_FALSE(static_cast<bool>(caf::actor_cast<caf::strong_actor_ptr>(address)));
}

}  // namespace
}  // namespace kvactor::test
