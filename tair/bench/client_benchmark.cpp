// Load and save through Tair's client, beside the native calls on the same lists of segments.

#include "tair/bench/client_benchmark.hpp"

#include <fmt/format.h>

#include "app/engine/checked.hpp"
#include "bench/harness/comparison.hpp"
#include "bench/harness/prefix.hpp"
#include "bench/harness/setup.hpp"
#include "tair/client/transfers.hpp"
#include "tair/meta/meta.hpp"
#include "tair/model/locator.hpp"

namespace kvactor::tair {
namespace {

namespace client = kv_cache_manager;
using bench::Direction;
using bench::Shape;

constexpr double native_target = 0.9;
constexpr Duration timeout = std::chrono::minutes(10);

/// One cache with room for exactly one prefix, reached through Tair's client and natively. It times
/// `Transfers`, which is `TransferClient` without its configuration, so that the pool can have
/// exactly that size.
class ClientBench {
 public:
  ClientBench(const Shape& shape, std::size_t blocks)
      : link_(start_link(blocks, shape.block_bytes())),
        prefix_(shape, blocks),
        meta_(app::value_of(Meta::register_instance(link_, registration_of(shape),
                                                    link_->make_context({}, timeout)),
                            "registering")),
        cache_(
            app::value_of(link_->node().open(meta_.instance().cache_spec()), "opening the cache")),
        transfers_({{std::string(cache_storage), make_cache_storage(link_)}}, shape.block_bytes(),
                   {.save_timeout = timeout, .load_timeout = timeout}) {}

  double by_tair(Direction direction) {
    return run(direction, [&] {
      const Locator locator(meta_.instance(), {}, 0);
      client::UriStrVec uris;
      client::BlockBuffers buffers(prefix_.blocks());
      for (std::size_t block = 0; block < prefix_.blocks(); ++block) {
        uris.push_back(locator.locate(prefix_.keys()[block], {}).specs.front().uri);
        for (const Segment& segment : segments_of(block)) {
          buffers[block].iovs.push_back(
              {client::MemoryType::CPU, segment.data, segment.size_bytes});
        }
      }
      const app::Stopwatch watch;
      app::require(transfers_.run(direction, uris, buffers), "a transfer");
      return watch.seconds();
    });
  }

  /// The lists of segments are built before the clock starts, as Tair's iovs are.
  double natively(Direction direction) {
    return run(direction, [&] {
      Buffers buffers;
      for (std::size_t block = 0; block < prefix_.blocks(); ++block) {
        buffers.add_block(segments_of(block));
      }
      const app::Stopwatch watch;
      const auto report =
          direction == Direction::load
              ? cache_.load(prefix_.keys(), std::move(buffers), app::long_timeout()).wait()
              : cache_.save(prefix_.keys(), std::move(buffers), app::long_timeout()).wait();
      const double seconds = watch.seconds();
      app::require_every_block(report, "a transfer");
      return seconds;
    });
  }

 private:
  static std::shared_ptr<ManagerLink> start_link(std::size_t blocks, std::uint64_t block_bytes) {
    const auto settings = config::resolve(bench::room_for(blocks, block_bytes));
    app::require(settings, "the configuration");
    return app::value_of(ManagerLink::start(*settings), "starting a runtime");
  }

  static pb::Registration registration_of(const Shape& shape) {
    pb::Registration registration;
    registration.set_instance_group("default");
    registration.set_instance_id(std::string(shape.model));
    registration.mutable_deployment()->set_model_name(std::string(shape.model));
    registration.mutable_deployment()->set_dtype("bf16");
    auto& spec = *registration.add_specs();
    spec.set_name("tp0");
    spec.set_size_bytes(static_cast<std::int64_t>(shape.block_bytes()));
    return registration;
  }

  [[nodiscard]] std::vector<Segment> segments_of(std::size_t block) const {
    std::vector<Segment> segments;
    for (std::size_t layer = 0; layer < prefix_.engine().segments(); ++layer) {
      const std::span<std::byte> bytes = prefix_.engine().segment(prefix_.page_of(block), layer);
      segments.push_back({bytes.data(), bytes.size()});
    }
    return segments;
  }

  /// Runs `timed`. A save gets new blocks first, and a load has its bytes checked afterwards.
  double run(Direction direction, const std::function<double()>& timed) {
    if (direction == Direction::save) {
      prefix_.prefill();
      return timed();
    }
    double seconds = 0;
    prefix_.load_by([&] { seconds = timed(); });
    return seconds;
  }

  std::shared_ptr<ManagerLink> link_;
  bench::Prefix prefix_;
  Meta meta_;
  Cache cache_;
  Transfers transfers_;
};

bench::Row measure(const bench::Context& context, ClientBench& subject, const Shape& shape,
                   Direction direction) {
  const std::string name =
      fmt::format("{} {}", direction == Direction::load ? "load" : "save", shape.model);
  const auto [natively, by_tair] = bench::compare(
      context, name, [&] { return subject.natively(direction); },
      [&] { return subject.by_tair(direction); });
  const auto bytes = context.scaled(shape.prefix_blocks()) * shape.block_bytes();
  return bench::throughput_row(name, "native", {by_tair, natively}, static_cast<double>(bytes))
      .with_target(native_target);
}

}  // namespace

std::vector<bench::Row> run_client_benchmark(const bench::Context& context) {
  std::vector<bench::Row> rows;
  for (const Shape& shape : bench::shapes) {
    ClientBench subject(shape, context.scaled(shape.prefix_blocks()));
    for (const Direction direction : {Direction::save, Direction::load}) {
      rows.push_back(measure(context, subject, shape, direction));
    }
  }
  return rows;
}

}  // namespace kvactor::tair
