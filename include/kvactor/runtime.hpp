#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "kvactor/cache.hpp"
#include "kvactor/config.hpp"
#include "kvactor/correlation.hpp"
#include "kvactor/export.hpp"
#include "kvactor/result.hpp"
#include "kvactor/spec.hpp"
#include "kvactor/statistics.hpp"
#include "kvactor/trace.hpp"

namespace kvactor {
namespace detail {
class Node;
}

/// The library's version, such as "0.1.0".
KVACTOR_API std::string_view version() noexcept;

/// Owns the pool and the threads. Any thread may call it. Only `start`, `open`, `prepare_gpu`,
/// `shutdown` and dropping it block.
///
/// In a forked child, the runtime and all its handles fail at once with `shut_down`, and are safe
/// to destroy. The child can start a runtime of its own.
class KVACTOR_API Runtime {
 public:
  /// Starts a runtime with `config` laid over the environment, the file and the defaults. It
  /// blocks while it reads a disk tier's index, and for up to `timeouts.join` while it joins a
  /// cluster. The pool is faulted in after it has returned.
  static Result<Runtime> start(const Config& config = {}) noexcept;

  /// An empty handle: `open` fails with `invalid_argument`.
  Runtime() = default;
  explicit Runtime(std::shared_ptr<detail::Node> node) noexcept : node_(std::move(node)) {}
  Runtime(Runtime&& other) noexcept = default;
  Runtime& operator=(Runtime&& other) noexcept;
  /// Shuts down. Caches, sessions and operations may outlive the runtime.
  ~Runtime();

  /// Opens the cache of a deployment, and copies `spec`. Opening one deployment twice gives the
  /// same blocks, and a cache lasts as long as the runtime. The first `open` takes time for each of
  /// the cache's blocks on disk. In a cluster the call waits, for at most `timeouts.peer`, until
  /// the blocks of every node can be found.
  Result<Cache> open(const CacheSpec& spec) const noexcept;

  /// Starts CUDA, pins the pool and a keeper's, and sets up this GPU's copy streams, or says why
  /// the GPU cannot be used. Call it before serving. Without it the first copy begins the same
  /// work, and copies are slower until the pool is pinned, which then happens slowly so as not to
  /// stall the model.
  Status prepare_gpu(std::int16_t index) const noexcept;

  /// Reads the counters without waiting for any actor, so two numbers may be from different
  /// moments.
  [[nodiscard]] Statistics statistics() const noexcept;
  /// This node's metrics, in Prometheus's text format. Like `statistics`, it waits for no actor.
  Result<std::string> metrics() const noexcept;

  [[nodiscard]] Correlation correlation() const noexcept;

  /// Starts recording a span for each step that this node takes for an operation, its own or
  /// another node's. Fails with `already_configured` if tracing is on.
  Status start_tracing(TraceOptions options = {}) const noexcept;
  /// Takes the buffered spans, and leaves tracing on. Like `stop_tracing`, it also works after
  /// shutdown.
  Result<Spans> take_spans() const noexcept;
  /// Stops tracing, and returns the spans that are left in the buffer. A call of the sink that has
  /// already begun may still be running.
  Result<Spans> stop_tracing() const noexcept;

  /// Completes every operation with `shut_down`, runs their callbacks, and frees the pool and the
  /// threads. The disk gets a second for the blocks that it has not written yet. The call blocks
  /// for up to two seconds, and leaks whatever is still stuck then. Called from a callback, it
  /// begins the shutdown and does not wait.
  void shutdown() const noexcept;

 private:
  std::shared_ptr<detail::Node> node_;
};

}  // namespace kvactor
