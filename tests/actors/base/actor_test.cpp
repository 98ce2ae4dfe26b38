#include "actors/base/actor.hpp"

#include <memory>
#include <optional>
#include <stdexcept>
#include <vector>

#include <caf/actor_system_config.hpp>
#include <caf/scheduler/test_coordinator.hpp>

#include "tests/support/catch.hpp"

namespace kvactor::test {
namespace {

/// Both it and its reply are move-only.
struct Double {
  using Reply = Result<std::unique_ptr<int>>;

  std::unique_ptr<int> number;
};

struct Postpone {
  using Reply = Status;
};

/// What to do with the reply that was postponed.
enum class Fate : std::uint8_t { reply_twice, drop, throw_exception };

using ServerActor =
    caf::typed_actor<messages::Answers<Double>, messages::Answers<Postpone>, caf::reacts_to<Fate>>;

class Server final : public actors::Actor<ServerActor> {
 public:
  explicit Server(caf::actor_config& config) : Actor(config, "server") {}

  static Double::Reply on(Double& request) {
    *request.number *= 2;
    return std::move(request.number);
  }

  void on(Postpone, const actors::Reply<Status>& reply) { owed_ = reply; }

  void on(Fate fate) {
    if (fate == Fate::throw_exception) throw std::runtime_error("as the test has asked");
    if (fate == Fate::reply_twice) {
      (*owed_)({});
      owed_->fail(Code::miss);
    }
    owed_.reset();
  }

 private:
  void on_exit() override { owed_.reset(); }

  std::optional<actors::Reply<Status>> owed_;
};

using Codes = std::vector<Code>;

/// Sends one `Postpone`, and records the code of each reply.
class Requester final : public actors::Actor<messages::TickingActor> {
 public:
  Requester(caf::actor_config& config, ServerActor server, std::shared_ptr<Codes> codes)
      : Actor(config, "requester"), server_(std::move(server)), codes_(std::move(codes)) {}

  void on(messages::Tick) { quit(); }

 private:
  void on_start() override {
    ask(server_, Postpone{},
        [codes = std::move(codes_)](const Status& status) { codes->push_back(status.code()); });
  }

  ServerActor server_;
  std::shared_ptr<Codes> codes_;
};

struct Scene {
  struct Config : caf::actor_system_config {
    Config() {
      set("scheduler.policy", caf::atom("testing"));
      set("logger.inline-output", true);
    }
  };

  ~Scene() {
    actors::tell_to_exit(requester);
    actors::tell_to_exit(server);
    run();
  }

  void run() { static_cast<caf::scheduler::test_coordinator&>(system.scheduler()).run(); }

  void request_of(const ServerActor& receiver) {
    requester = actors::spawn<Requester>(system, actors::Placement::scheduler, receiver, codes);
    run();
  }

  Config config;
  caf::actor_system system{config};
  ServerActor server = actors::spawn<Server>(system, actors::Placement::scheduler);
  messages::TickingActor requester;
  std::shared_ptr<Codes> codes = std::make_shared<Codes>();
};

TEST_CASE_METHOD(Scene, "a request, its reply and its continuation may be move-only") {
  int result = 0;
  actors::ask(server, Double{std::make_unique<int>(20)},
              [&result, more = std::make_unique<int>(2)](Double::Reply& doubled) {
                result = **doubled + *more;
              });
  run();
  CHECK(result == 42);
}

TEST_CASE_METHOD(Scene, "a request gets exactly one reply, whatever becomes of its receiver") {
  request_of(server);
  CHECK(codes->empty());
  Code expected = Code::internal_error;
  SECTION("it replies twice") {
    actors::tell(server, Fate::reply_twice);
    expected = Code::ok;
  }
  SECTION("it drops the reply") {
    actors::tell(server, Fate::drop);
  }
  SECTION("it throws") {
    actors::tell(server, Fate::throw_exception);
  }
  SECTION("it ends") {
    actors::tell_to_exit(server);
  }
  run();
  CHECK(*codes == Codes{expected});
}

TEST_CASE_METHOD(Scene, "a request fails if its receiver has ended or is null") {
  actors::tell_to_exit(server);
  run();
  request_of(GENERATE(true, false) ? server : ServerActor());
  CHECK(*codes == Codes{Code::internal_error});
}

TEST_CASE_METHOD(Scene, "an actor that ends lets go of its continuations without calling them") {
  request_of(server);
  CHECK(codes.use_count() == 2);
  actors::tell(requester, messages::Tick{});
  run();
  CHECK(codes.use_count() == 1);
  actors::tell(server, Fate::reply_twice);
  run();
  CHECK(codes->empty());
}

}  // namespace
}  // namespace kvactor::test
