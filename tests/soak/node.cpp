#include "runtime/wiring/node.hpp"

#include <cstdlib>
#include <deque>
#include <mutex>
#include <thread>
#include <vector>

#include <fmt/format.h>
#include <unistd.h>

#include "tests/soak/observer.hpp"
#include "tests/soak/worker.hpp"

namespace kvactor::soak {
namespace {

constexpr std::chrono::milliseconds step_time(100);

NodeBoard* own_board = nullptr;

void start(Engine& engine) {
  Config config = engine.site.config_of(roles.at(engine.index));
  if (engine.plant == Plant::no_recovery) {
    config.cluster = {.name = "apart", .folder = engine.site.path("apart")};
  }
  auto settings = config::resolve(config);
  if (!settings) violate("the configuration was refused: " + settings.message());
  settings->cluster.is_keeper = roles.at(engine.index).is_keeper;
  detail::StandIns stand_ins;
  stand_ins.copier = engine.trap;
  const auto node = detail::Node::start(*settings, std::move(stand_ins));
  if (!node) violate("the runtime did not start: " + node.message());
  engine.counters = &(*node)->counters();
  engine.runtime = Runtime(*node);
  for (std::size_t model = 0; model < models.size(); ++model) {
    const auto cache = engine.runtime.open(spec_of(models.at(model)));
    if (!cache) violate("a cache did not open: " + cache.message());
    engine.caches.at(model) = *cache;
  }
}

/// Saves a chain that no other node has, and loads those of the nodes that it has not yet had one
/// from. A chain has one reader, so that no copy of it can stand in for its writer.
void probe(Engine& engine, Worker& prober) {
  const auto number = [](std::uint64_t round, std::size_t writer, std::size_t reader) {
    return (round * node_count + writer) * node_count + reader;
  };
  const std::uint64_t round = engine.own.probe + 1;
  for (std::size_t other = 0; other < node_count; ++other) {
    if ((engine.board.nodes.at(other).probes_loaded >> engine.index & 1U) == 0) {
      prober.save_probe(number(round, engine.index, other));
    }
  }
  engine.own.probe = round;
  for (std::size_t other = 0; other < node_count; ++other) {
    const std::uint64_t theirs = engine.board.nodes.at(other).probe;
    if (theirs == 0 || (engine.own.probes_loaded >> other & 1U) != 0) continue;
    if (prober.load_probe(number(theirs, other, engine.index)) == models[probe_model].max_blocks) {
      engine.own.probes_loaded |= 1U << other;
    } else {
      const Status& why = prober.last_status();
      auto& text = engine.own.probe_failures.at(other);
      *fmt::format_to_n(text.data(), text.size() - 1, "{}, {}", to_string(why.code()),
                        why.message())
           .out = '\0';
    }
  }
}

/// A reset frees the slots of stored blocks. Those of a lease or a write that never ends stay
/// taken.
void drain(Engine& engine, Worker& prober) {
  if (engine.index == 0 && engine.plant != Plant::kept_slots) prober.reset_caches();
  const bool has_pool = roles.at(engine.index).pool_bytes != 0;
  if (!has_pool || engine.counters->pool_used_bytes.get() == 0) engine.own.is_drained = true;
}

void serve(Engine& engine, Random random) {
  Pulse& pulse = engine.own.pulses.back();
  pulse.beat("the start");
  start(engine);
  Observer observer(engine, random.next());
  Worker prober(engine, pulse, random.next());
  std::deque<Worker> workers;
  std::vector<std::jthread> threads;
  threads.reserve(engine.settings.workers);
  for (std::size_t each = 0; each < engine.settings.workers; ++each) {
    threads.emplace_back(&Worker::run,
                         &workers.emplace_back(engine, engine.own.pulses.at(each), random.next()));
  }
  engine.own.is_running = true;

  while (!engine.own.must_stop) {
    pulse.beat("statistics, events, spans or open");
    observer.step();
    if (engine.board.is_draining) {
      drain(engine, prober);
    } else if (engine.board.are_faults_over) {
      probe(engine, prober);
    } else {
      do_harm(engine.plant);
    }
    std::this_thread::sleep_for(step_time);
  }

  pulse.beat("the shutdown");
  engine.is_stopping = true;
  engine.runtime.shutdown();
  threads.clear();
  for (Worker& worker : workers) worker.check_end();
  prober.check_end();
}

}  // namespace

void violate(const std::string& what) {
  static std::mutex first;
  first.lock();
  what.copy(own_board->violation.data(), own_board->violation.size() - 1);
  _exit(EXIT_FAILURE);
}

void run_node(const Settings& settings, const Site& site, std::size_t index, std::uint64_t seed) {
  own_board = &site.board().nodes.at(index);
  try {
    Engine engine{settings, site, index};
    serve(engine, Random(seed));
  } catch (const std::exception& error) {
    violate(std::string("an exception: ") + error.what());
  }
  // Unlike _exit, this runs the libraries' destructors, and LeakSanitizer.
  std::exit(EXIT_SUCCESS);
}

}  // namespace kvactor::soak
