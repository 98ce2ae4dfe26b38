#include "backends/transport/readiness.hpp"

#include <array>
#include <atomic>
#include <exception>
#include <mutex>
#include <system_error>
#include <unordered_set>
#include <utility>
#include <vector>

#include <asio/executor_work_guard.hpp>
#include <asio/io_context.hpp>
#include <asio/posix/stream_descriptor.hpp>
#include <asio/post.hpp>
#include <sys/socket.h>

#include "backends/process/standard_streams.hpp"
#include "core/model/refusal.hpp"
#include "core/observe/log.hpp"

namespace kvactor::backends::net {
namespace {

thread_local bool is_in_loop = false;

Status cannot_wait(const std::error_code& error) {
  return core::refuse(Code::out_of_resources, "this node cannot wait for a socket: {}",
                      error.message());
}

class AsioLoop final : public ReadinessLoop, public std::enable_shared_from_this<AsioLoop> {
 public:
  /// Throws `std::system_error` if Asio is refused its descriptors, which it opens for the first
  /// object that needs them.
  AsioLoop() { const asio::posix::stream_descriptor first(context_); }

  void run() override {
    is_in_loop = true;
    const auto work = asio::make_work_guard(context_);
    while (!is_stopped_) {
      try {
        context_.run();
      } catch (const std::exception& error) {
        core::log(LogLevel::error, fmt::format("exception in a stream: {}", error.what()));
      }
    }
    is_in_loop = false;
  }

  void stop() override {
    // A callback may own a stream, so it is destroyed outside the lock.
    std::vector<Callbacks> dropped;
    const std::lock_guard lock(mutex_);
    is_stopped_ = true;
    context_.stop();
    for (Waiting* each : watched_) {
      shutdown(each->socket, SHUT_RDWR);
      dropped.push_back(std::exchange(each->callbacks, {}));
    }
  }

  Result<std::unique_ptr<Watch>> watch(int socket) override {
    auto made = std::make_unique<AsioWatch>(shared_from_this(), socket);
    if (const std::error_code error = made->start()) return cannot_wait(error);
    return std::unique_ptr<Watch>(std::move(made));
  }

 private:
  /// One for each `Event`.
  using Callbacks = std::array<Callback, 2>;

  /// A socket's callbacks are kept here, under the loop's mutex, and not in Asio's handlers, which
  /// nothing can take back before the context is destroyed.
  struct Waiting {
    int socket = -1;
    Callbacks callbacks{};
  };

  struct Handler {
    AsioLoop* loop;
    std::shared_ptr<Waiting> waiting;
    Event event;

    void operator()(const std::error_code& /*error*/ = {}) const {
      Callback callback;
      loop->swap(*waiting, event, callback);
      if (callback) callback();
    }
  };

  class AsioWatch final : public Watch {
   public:
    AsioWatch(std::shared_ptr<AsioLoop> loop, int socket)
        : loop_(std::move(loop)), descriptor_(loop_->context_) {
      waiting_->socket = socket;
    }
    AsioWatch(const AsioWatch&) = delete;
    AsioWatch& operator=(const AsioWatch&) = delete;

    ~AsioWatch() override {
      descriptor_.release();
      Callbacks dropped;
      const std::lock_guard lock(loop_->mutex_);
      loop_->watched_.erase(waiting_.get());
      dropped.swap(waiting_->callbacks);
    }

    std::error_code start() {
      {
        const std::lock_guard lock(loop_->mutex_);
        loop_->watched_.insert(waiting_.get());
      }
      std::error_code error;
      return descriptor_.assign(waiting_->socket, error);
    }

    void when(Event event, Callback callback) override {
      using Base = asio::posix::descriptor_base;
      if (!loop_->swap(*waiting_, event, callback)) return;
      descriptor_.async_wait(event == Event::readable ? Base::wait_read : Base::wait_write,
                             Handler{loop_.get(), waiting_, event});
    }

    void soon(Event event, Callback callback) override {
      if (!loop_->swap(*waiting_, event, callback)) return;
      asio::post(loop_->context_, Handler{loop_.get(), waiting_, event});
    }

    void hasten(Event event) override {
      Callback callback;
      if (loop_->swap(*waiting_, event, callback) && callback) soon(event, std::move(callback));
    }

    [[nodiscard]] bool has_loop_stopped() const override { return loop_->is_stopped_; }

   private:
    std::shared_ptr<AsioLoop> loop_;
    std::shared_ptr<Waiting> waiting_ = std::make_shared<Waiting>();
    asio::posix::basic_stream_descriptor<asio::io_context::executor_type> descriptor_;
  };

  /// Exchanges a waiting callback with this one, unless the loop has stopped.
  bool swap(Waiting& waiting, Event event, Callback& callback) {
    const std::lock_guard lock(mutex_);
    if (is_stopped_) return false;
    waiting.callbacks.at(static_cast<std::size_t>(event)).swap(callback);
    return true;
  }

  /// The hint says that one thread runs it.
  asio::io_context context_{1};
  std::mutex mutex_;
  std::unordered_set<Waiting*> watched_;
  std::atomic<bool> is_stopped_{false};
};

}  // namespace

Result<std::shared_ptr<ReadinessLoop>> ReadinessLoop::open() try {
  occupy_closed_streams();
  return std::shared_ptr<ReadinessLoop>(std::make_shared<AsioLoop>());
} catch (const std::system_error& error) {
  return cannot_wait(error.code());
}

bool ReadinessLoop::runs_on_this_thread() {
  return is_in_loop;
}

}  // namespace kvactor::backends::net
