#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "kvactor/result.hpp"

namespace kvactor::backends::net {

/// Waits on one thread for sockets to become readable or writable, and runs callbacks there.
class ReadinessLoop {
 public:
  enum class Event : std::uint8_t { readable, writable };
  using Callback = std::function<void()>;

  /// One socket's place in the loop. One thread at a time calls it. It must be destroyed before the
  /// socket is closed, and drops its waiting callbacks then.
  class Watch {
   public:
    virtual ~Watch() = default;

    /// Runs `callback` once, when the socket is ready. It may be so already.
    virtual void when(Event event, Callback callback) = 0;
    /// Runs `callback` once, as if the socket were ready now.
    virtual void soon(Event event, Callback callback) = 0;
    /// Does the same for the callback that is waiting, if one is.
    virtual void hasten(Event event) = 0;
    [[nodiscard]] virtual bool has_loop_stopped() const = 0;
  };

  static Result<std::shared_ptr<ReadinessLoop>> open();
  /// Whether the calling thread is inside the `run` of some loop.
  static bool runs_on_this_thread();

  virtual ~ReadinessLoop() = default;

  /// Returns after `stop`. The calling thread must have SIGPIPE blocked for all its life.
  virtual void run() = 0;
  /// Drops every callback, now and later, and shuts the watched sockets down. Any thread may call
  /// this and `watch`.
  virtual void stop() = 0;
  virtual Result<std::unique_ptr<Watch>> watch(int socket) = 0;
};

}  // namespace kvactor::backends::net
