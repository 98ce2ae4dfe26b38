#include "runtime/wiring/leftovers.hpp"

#include <list>
#include <utility>

#include "backends/process/fork.hpp"

namespace kvactor::detail {
namespace {

using Leftovers = std::list<std::function<bool()>>;

/// Requires a `ForkGuard`. Never destroyed, since a runtime may outlive the host's static objects.
Leftovers& leftovers() {
  static auto* const all = new Leftovers;
  return *all;
}

}  // namespace

void add_leftover(std::function<bool()> try_to_end) {
  const backends::ForkGuard guard;
  leftovers().push_back(std::move(try_to_end));
}

void end_leftovers() {
  Leftovers taken;
  {
    const backends::ForkGuard guard;
    taken.swap(leftovers());
  }
  taken.remove_if([](const auto& try_to_end) { return try_to_end(); });
  const backends::ForkGuard guard;
  leftovers().splice(leftovers().end(), taken);
}

}  // namespace kvactor::detail
