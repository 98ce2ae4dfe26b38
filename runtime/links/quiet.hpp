#pragma once

#include <exception>

#include <caf/scheduled_actor.hpp>

namespace kvactor::detail {

/// CAF's default handlers print to stdout, and kill the sender of a message that was not expected.
inline void make_quiet(caf::scheduled_actor& actor) {
  actor.set_default_handler(caf::drop);
  actor.set_error_handler([](caf::scheduled_actor*, caf::error&) {});
  actor.set_down_handler([](caf::scheduled_actor*, caf::down_msg&) {});
  actor.set_exception_handler([](caf::scheduled_actor*, std::exception_ptr&) {
    return caf::make_error(caf::sec::runtime_error);
  });
}

}  // namespace kvactor::detail
