#include "runtime/links/scheduler.hpp"

#include <atomic>
#include <functional>
#include <future>
#include <thread>

#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <caf/event_based_actor.hpp>
#include <caf/io/middleman.hpp>
#include <caf/io/network/multiplexer.hpp>
#include <caf/send.hpp>

#include "tests/support/catch.hpp"
#include "tests/support/eventually.hpp"

namespace kvactor::test {
namespace {

/// A system on the scheduler, with two threads.
class Crew {
 public:
  /// An actor that is asleep, and that runs `turn` and ends when it is woken.
  caf::actor sleeper(const std::function<void()>& turn) {
    // `turn` is an argument, since CAF dereferences a null pointer for a function that has none.
    return system_.spawn<caf::lazy_init>(
        [](caf::event_based_actor* self, const std::function<void()>& work) -> caf::behavior {
          return [self, work](int /*unused*/) {
            work();
            self->quit();
          };
        },
        turn);
  }

  static void wake(const caf::actor& actor) { caf::anon_send(actor, 0); }

  /// Wakes the actor as a message from a link does. Gives the thread that reads links.
  std::thread::id arrive(const caf::actor& actor) {
    const auto reader = std::make_shared<std::promise<std::thread::id>>();
    auto& multiplexer = system_.middleman().backend();
    multiplexer.post([&multiplexer, actor, reader] {
      detail::offer_turns(multiplexer);
      wake(actor);
      reader->set_value(std::this_thread::get_id());
    });
    return reader->get_future().get();
  }

 private:
  struct Config : caf::actor_system_config {
    Config() {
      detail::load_scheduler(*this);
      set("scheduler.max-threads", std::size_t{2});
      load<caf::io::middleman>();
    }
  };

  Config config_;
  caf::actor_system system_{config_};
};

TEST_CASE("two actors that one turn wakes run at the same time") {
  std::atomic<int> begun = 0;
  std::atomic<int> met = 0;
  {
    Crew crew;
    const auto meet = [&] {
      ++begun;
      met += eventually([&] { return begun == 2; }) ? 1 : 0;
    };
    Crew::wake(crew.sleeper([first = crew.sleeper(meet), second = crew.sleeper(meet)] {
      Crew::wake(first);
      Crew::wake(second);
    }));
  }
  CHECK(met == 2);
}

TEST_CASE("an actor of another runtime is woken on that runtime's threads") {
  const bool by_arrival = GENERATE(false, true);
  std::atomic<std::thread::id> waker;
  std::atomic<std::thread::id> woken;
  Crew other;
  Crew crew;
  const caf::actor stranger = other.sleeper([&] { woken = std::this_thread::get_id(); });
  const caf::actor first = crew.sleeper([&] {
    waker = std::this_thread::get_id();
    Crew::wake(stranger);
  });
  if (by_arrival) {
    crew.arrive(first);
  } else {
    Crew::wake(first);
  }
  REQUIRE(eventually([&] { return woken != std::thread::id(); }));
  CHECK(woken.load() != waker.load());
}

TEST_CASE("the thread that reads links takes the first 16 turns of an arrival, and no more") {
  std::vector<std::thread::id> threads;
  std::thread::id reader;
  {
    Crew crew;
    caf::actor next = crew.sleeper([] {});
    for (int turn = 0; turn < 40; ++turn) {
      next = crew.sleeper([&threads, next] {
        threads.push_back(std::this_thread::get_id());
        Crew::wake(next);
      });
    }
    reader = crew.arrive(next);
  }
  REQUIRE(threads.size() == 40);
  for (std::size_t turn = 0; turn < threads.size(); ++turn) {
    CAPTURE(turn);
    CHECK((threads[turn] == reader) == (turn < 16));
  }
}

}  // namespace
}  // namespace kvactor::test
