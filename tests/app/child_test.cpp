#include "app/process/child.hpp"

#include <csignal>
#include <string>

#include <unistd.h>

#include "app/input/bad_input.hpp"
#include "tests/support/catch.hpp"

namespace kvactor::app {
namespace {

void echo(const Channel& parent) {
  while (const auto message = parent.receive()) parent.send(*message);
}

TEST_CASE("a child answers until its parent hangs up, whatever siblings it has") {
  Child first("first", echo);
  const Child second("second", echo);
  for (const std::string& message : {std::string(), std::string(1 << 20, 'x')}) {
    first.send(message);
    CHECK((first.receive() == message));
  }
  CHECK_NOTHROW(first.finish());
}

TEST_CASE("a child's failure is thrown in its parent, with its name") {
  Child refusing("a", [](const Channel&) { throw BadInput("no"); });
  CHECK_THROWS_AS(refusing.receive(), BadInput);
  Child failing("b", [](const Channel&) { throw std::runtime_error("broken"); });
  CHECK_THROWS_WITH(failing.receive(), "b: broken");
  Child dying("c", [](const Channel&) { raise(SIGKILL); });
  CHECK_THROWS_WITH(dying.receive(), "c was ended by signal 9");
  CHECK_NOTHROW(dying.send("late"));
}

TEST_CASE("a child that is dropped is ended") {
  const auto pid = [] {
    Child stuck("stuck", [](const Channel& parent) {
      parent.send(std::to_string(getpid()));
      pause();
    });
    return stuck.receive();
  }();
  CHECK(access(("/proc/" + pid).c_str(), F_OK) != 0);
}

}  // namespace
}  // namespace kvactor::app
