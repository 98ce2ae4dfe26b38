#include "bench/peer/other_node.hpp"

#include <algorithm>
#include <optional>
#include <sstream>
#include <utility>

#include <fmt/format.h>

#include "app/engine/checked.hpp"
#include "app/process/resources.hpp"
#include "bench/harness/prefix.hpp"
#include "bench/harness/setup.hpp"
#include "runtime/wiring/node.hpp"

// A request is a verb and its arguments. Every answer is the CPU seconds that the process has used.

namespace kvactor::bench {
namespace {

/// Starts the node that `kvactor serve` would.
Runtime start_as_keeper(const Config& config) {
  config::Settings settings = app::value_of(config::resolve(config), "the configuration");
  settings.cluster.is_keeper = true;
  Runtime runtime(app::value_of(detail::Node::start(settings), "starting the keeper"));
  app::wait_until_quiet();
  return runtime;
}

void serve(const app::Channel& parent) {
  std::optional<Prefix> prefix;
  Runtime runtime;
  while (const auto request = parent.receive()) {
    std::string verb;
    std::uint64_t which = 0;
    std::uint64_t count = 0;
    std::istringstream(*request) >> verb >> which >> count;
    if (verb == "start" || verb == "keep") {
      const Config config = app::value_of(Config::from_json(request->substr(verb.size())),
                                          "reading the configuration");
      runtime = verb == "keep" ? start_as_keeper(config) : start_prefaulted(config, 0);
    } else if (verb == "prefix") {
      Prefix& next = prefix ? *prefix : prefix.emplace(shapes.at(which), count);
      next.prefill();
      next.save(next.open(runtime));
    } else if (verb == "tiny") {
      const Cache cache = TinyBlocks::open(runtime);
      for (std::uint64_t chain = which; chain < which + count; ++chain)
        TinyBlocks::save(cache, chain);
    } else if (verb == "shut_down") {
      runtime = {};
      prefix.reset();
    }
    parent.send(fmt::to_string(app::cpu_seconds()));
  }
}

}  // namespace

OtherNode::OtherNode(std::string name) : process_(std::move(name), serve) {}

void OtherNode::start(const Config& config) {
  ask("start " + app::value_of(config.to_json(), "writing the configuration"));
}

void OtherNode::start_keeper(const Config& config) {
  ask("keep " + app::value_of(config.to_json(), "writing the configuration"));
}

void OtherNode::shut_down() {
  ask("shut_down");
}

void OtherNode::save_next_prefix(const Shape& shape, std::size_t blocks) {
  const auto index = std::find(shapes.begin(), shapes.end(), shape) - shapes.begin();
  ask(fmt::format("prefix {} {}", index, blocks));
}

void OtherNode::save_tiny_chains(std::uint64_t first, std::uint64_t count) {
  ask(fmt::format("tiny {} {}", first, count));
}

double OtherNode::cpu_seconds() {
  return std::stod(ask("nothing"));
}

std::string OtherNode::ask(std::string_view request) {
  process_.send(request);
  return process_.receive();
}

}  // namespace kvactor::bench
