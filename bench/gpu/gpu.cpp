// Load and save of an 8,192-token prefix in GPU memory, beside cudaMemcpyAsync of the same bytes,
// with a pool of the engine's own and with a keeper's in another process. Also how soon a load's
// first layer arrives, how long pinning takes, and what loads and a running kernel cost each other.

#include <functional>
#include <string>
#include <utility>

#include <fmt/format.h>

#include "app/engine/checked.hpp"
#include "bench/benchmarks.hpp"
#include "bench/gpu/gpu_prefix.hpp"
#include "bench/gpu/matrix_work.hpp"
#include "bench/harness/background.hpp"
#include "bench/harness/copy_comparison.hpp"
#include "bench/harness/setup.hpp"
#include "bench/harness/shapes.hpp"
#include "bench/peer/loopback_cluster.hpp"
#include "bench/peer/other_node.hpp"
#include "core/pool/geometry.hpp"

namespace kvactor::bench {
namespace {

constexpr double contiguous_target = 0.9;
constexpr double gpu_keeper_load_target = 0.95;
constexpr double gpu_keeper_save_target = 0.9;
constexpr std::size_t matrix_tiles = 128;

/// A keeper lends an eighth of its pool at a time, and a real one's is far larger than a prefix.
constexpr std::size_t prefixes_at_keeper = 8;

/// An engine's pages and its cache.
class GpuBench {
 public:
  /// Returns with a prefix saved. The rows' names end in `suffix`.
  GpuBench(const Shape& shape, std::size_t blocks, const Config& config, std::string suffix = {})
      : shape_(shape),
        suffix_(std::move(suffix)),
        runtime_(start_prefaulted(config, 2 * blocks * shape.block_bytes())),
        prefix_(shape, blocks),
        flat_(allocate_pinned(prefix_.bytes().size())),
        cache_(prefix_.mirror().open(runtime_)) {
    const app::Stopwatch watch;
    app::require(runtime_.prepare_gpu(0), "preparing the GPU");
    prepare_seconds_ = watch.seconds();
    prefill();
    save();
    checked_load();
  }

  [[nodiscard]] std::string name(std::string_view verb) const {
    return fmt::format("{} {}{}", verb, shape_.model, suffix_);
  }
  [[nodiscard]] double prefix_bytes() const { return static_cast<double>(prefix_.bytes().size()); }
  [[nodiscard]] double prepare_seconds() const { return prepare_seconds_; }

  void prefill() { prefix_.prefill(); }

  double save() { return time_copy(Direction::save); }
  double load() { return time_copy(Direction::load); }
  double checked(const Comparison::Trial& trial) { return prefix_.checked(trial); }

  double checked_load() {
    return checked([this] { return load(); });
  }

  double copy_by_cache(Direction direction) {
    return direction == Direction::load ? checked_load() : save();
  }

  double copy_contiguous(Direction direction) {
    const app::Stopwatch watch;
    queue_copy(direction, prefix_.bytes(), 0);
    stream_.wait();
    return watch.seconds();
  }

  /// Loads as an engine does, whose stream waits for each layer. Returns the seconds until that
  /// stream may use the first `layers` layers.
  double load_layers(std::uint32_t layers) {
    return checked([&] {
      const app::Stopwatch watch;
      auto load = cache_.load(prefix_.mirror().keys(), prefix_.buffers(), after_stream());
      for (std::uint32_t layer = 0; layer < layers; ++layer) {
        app::require(load.wait_layer(layer, stream_.get()), "waiting for a layer");
      }
      stream_.wait();
      const double seconds = watch.seconds();
      app::require_every_block(load.wait(), "a load");
      return seconds;
    });
  }

  double copy_layers(std::uint32_t layers) {
    const app::Stopwatch watch;
    queue_copy(Direction::load,
               prefix_.bytes().first(prefix_.bytes().size() / shape_.layers * layers), 0);
    stream_.wait();
    return watch.seconds();
  }

  double copy_per_segment(Direction direction) {
    const app::Stopwatch watch;
    std::size_t flat_offset = 0;
    for (const std::size_t page : prefix_.mirror().pages()) {
      for (std::size_t layer = 0; layer < shape_.layers; ++layer) {
        queue_copy(direction, prefix_.segment(page, layer), flat_offset);
        flat_offset += shape_.layer_bytes;
      }
    }
    stream_.wait();
    return watch.seconds();
  }

 private:
  /// The stream is idle, but an engine would name one, and so pay for the wait on it.
  [[nodiscard]] Options after_stream() const {
    Options options = app::long_timeout();
    options.after = stream_.get();
    return options;
  }

  double time_copy(Direction direction) {
    const bool loads = direction == Direction::load;
    const std::span<const Key> keys = prefix_.mirror().keys();
    const Options options = after_stream();
    const app::Stopwatch watch;
    const auto report = loads ? cache_.load(keys, prefix_.buffers(), options).wait()
                              : cache_.save(keys, prefix_.buffers(), options).wait();
    const double seconds = watch.seconds();
    app::require_every_block(report, loads ? "a load" : "a save");
    return seconds;
  }

  void queue_copy(Direction direction, std::span<std::byte> engine, std::size_t flat_offset) const {
    std::byte* flat = flat_.get() + flat_offset;
    if (direction == Direction::load) {
      stream_.copy(engine.data(), flat, engine.size(), cudaMemcpyHostToDevice);
    } else {
      stream_.copy(flat, engine.data(), engine.size(), cudaMemcpyDeviceToHost);
    }
  }

  Shape shape_;
  std::string suffix_;
  Runtime runtime_;
  GpuPrefix prefix_;
  /// What the baselines have in place of a pool.
  CudaBytes flat_;
  CudaStream stream_;
  Cache cache_;
  double prepare_seconds_ = 0;
};

void measure_copies(const Context& context, GpuBench& bench, std::vector<Row>& rows) {
  const auto [loads, saves] = compare_copies(context, bench.name("copies of"), bench);
  loads.add_rows(rows, bench.name("load"), "cuda_memcpy", bench.prefix_bytes(), contiguous_target);
  saves.add_rows(rows, bench.name("save"), "cuda_memcpy", bench.prefix_bytes(), contiguous_target);
}

void measure_layers(const Context& context, const Shape& shape, GpuBench& bench,
                    std::vector<Row>& rows) {
  const std::string name = bench.name("load by layers of");
  const auto [copy_first, first, all, copy_all] = compare(
      context, name, [&] { return bench.copy_layers(1); }, [&] { return bench.load_layers(1); },
      [&] { return bench.load_layers(shape.layers); },
      [&] { return bench.copy_layers(shape.layers); });
  rows.push_back(latency_row(bench.name("first layer of"), "cuda_memcpy", {first, copy_first}));
  rows.push_back(throughput_row(name, "cuda_memcpy", {all, copy_all}, bench.prefix_bytes())
                     .with_target(contiguous_target));
}

/// Runs `trial` while another thread repeats `other`.
double during(std::function<void()> other, const Comparison::Trial& trial) {
  Background background(std::move(other));
  const double seconds = trial();
  background.finish();
  return seconds;
}

/// Measures how loads slow a kernel, and how a kernel slows loads. Both are needed, since a load
/// that the kernel starves would not slow the kernel at all.
void measure_interference(const Context& context, GpuBench& bench, std::vector<Row>& rows) {
  MatrixWork matrices(context.scaled(matrix_tiles));
  const Comparison::Trial multiply = [&] { return matrices.run(); };
  const Comparison::Trial load = [&] { return bench.load(); };
  const Comparison::Trial checked_load = [&] { return bench.checked_load(); };
  const auto multiply_during_loads = [&] {
    return bench.checked([&] { return during(load, multiply); });
  };
  const auto load_during_kernel = [&] { return during(multiply, checked_load); };

  const std::string kernel_name = bench.name("matrix kernel during loads of");
  const auto [kernel_alone, kernel_disturbed, load_disturbed, load_alone] = compare(
      context, kernel_name, multiply, multiply_during_loads, load_during_kernel, checked_load);
  rows.push_back(latency_row(kernel_name, "alone", {kernel_disturbed, kernel_alone}));
  rows.push_back(throughput_row(bench.name("load") + " during the matrix kernel", "alone",
                                {load_disturbed, load_alone}, bench.prefix_bytes()));
}

void measure_keeper_against_own(const Context& context, GpuBench& kept, GpuBench& own,
                                std::vector<Row>& rows) {
  const auto save_new = [](GpuBench& bench) {
    bench.prefill();
    return bench.save();
  };
  const auto [kept_saves, own_saves] = compare(
      context, kept.name("saves of"), [&] { return save_new(kept); },
      [&] { return save_new(own); });
  const auto [kept_loads, own_loads] = compare(
      context, kept.name("loads of"), [&] { return kept.checked_load(); },
      [&] { return own.checked_load(); });
  rows.push_back(
      throughput_row(kept.name("load"), "own_pool", {kept_loads, own_loads}, kept.prefix_bytes())
          .with_target(gpu_keeper_load_target));
  rows.push_back(
      throughput_row(kept.name("save"), "own_pool", {kept_saves, own_saves}, kept.prefix_bytes())
          .with_target(gpu_keeper_save_target));
}

/// kvactor's figure has the set-up of its streams too.
Row pinning_row(const GpuBench& bench, std::uint64_t pool_bytes) {
  const auto ms_per_gb = [](double seconds, double bytes) { return 1e3 * seconds / (bytes / 1e9); };
  const app::Stopwatch watch;
  const CudaBytes pinned = allocate_pinned(static_cast<std::size_t>(bench.prefix_bytes()));
  const double allocating_seconds = watch.seconds();
  return cost_row(bench.name("prepare_gpu for"), "ms/GB",
                  ms_per_gb(bench.prepare_seconds(), static_cast<double>(pool_bytes)),
                  "cuda_malloc_host", ms_per_gb(allocating_seconds, bench.prefix_bytes()));
}

void measure_shape(const Context& context, const Shape& shape, OtherNode& keeper,
                   std::vector<Row>& rows) {
  context.progress(fmt::format("{}: faulting memory in and pinning it", shape.model));
  const std::size_t blocks = context.scaled(shape.prefix_blocks());
  const LoopbackCluster cluster;
  const std::uint64_t keeper_bytes =
      core::pool_bytes_for(prefixes_at_keeper * blocks, shape.block_bytes());
  keeper.start_keeper(cluster.neighbour(keeper_bytes));
  {
    // With room for exactly one prefix, so that each save has to evict the one before.
    GpuBench own(shape, blocks, room_for(blocks, shape.block_bytes()));
    GpuBench kept(shape, blocks, cluster.neighbour(0), " with a keeper");
    for (GpuBench* bench : {&own, &kept}) {
      measure_copies(context, *bench, rows);
      measure_layers(context, shape, *bench, rows);
      if (shape == large_segments || shape == small_segments) {
        measure_interference(context, *bench, rows);
      }
    }
    measure_keeper_against_own(context, kept, own, rows);
    rows.push_back(pinning_row(kept, keeper_bytes));
  }
  keeper.shut_down();
}

}  // namespace

std::vector<Row> run_gpu(const Context& context) {
  // It forks, which must come before CUDA starts.
  OtherNode keeper("the keeper");
  require_gpu();
  std::vector<Row> rows;
  for (const Shape& shape : shapes) measure_shape(context, shape, keeper, rows);
  return rows;
}

}  // namespace kvactor::bench
