#include "backends/process/exit.hpp"

#include <atomic>
#include <future>
#include <thread>

#include "tests/support/catch.hpp"
#include "tests/support/exit.hpp"
#include "tests/support/process.hpp"

namespace kvactor::test {

TEST_CASE("exit waits for a step in progress") {
  CHECK(in_child([] {
          backends::register_exit_handler();
          std::promise<void> begun;
          std::atomic<bool> has_ended = false;
          std::thread([&] {
            const backends::ExitGuard step;
            begun.set_value();
            while (!backends::ExitGuard().is_too_late()) std::this_thread::yield();
            has_ended = true;
          }).detach();
          begun.get_future().wait();
          return exit_then([&] { return has_ended.load(); });
        }) == 1);
}

TEST_CASE("exit does not wait for a step that never ends") {
  CHECK(in_child([] {
          backends::register_exit_handler();
          const backends::ExitGuard step;
          return exit_then([] { return true; });
        }) == 1);
}

}  // namespace kvactor::test
