#include "backends/transport/listener.hpp"

#include <cerrno>

#include "backends/transport/socket.hpp"

namespace kvactor::backends::net {

class Listener::AcceptTask final : public SocketTask {
 public:
  AcceptTask(Descriptor socket, std::shared_ptr<ConnectionHandler> handler)
      : socket_(std::move(socket)), handler_(std::move(handler)) {}

  [[nodiscard]] Wait wait() const override {
    return paused_until_ ? Wait{.deadline = *paused_until_} : Wait{socket_.get()};
  }

  /// Accepts one connection in each round, so that a flood of connections leaves time for the
  /// handshakes.
  bool advance() override {
    if (Descriptor connection = accept_from(socket_)) {
      handler_->serve(std::move(connection));
      return true;
    }
    const bool is_transient = errno == ECONNABORTED || errno == EINTR;
    if (is_transient || ((errno == EMFILE || errno == ENFILE) && handler_->make_room()))
      return true;
    // Without a pause the loop would spin, since the socket stays readable until the connection is
    // accepted.
    paused_until_ = Clock::now() + std::chrono::milliseconds(50);
    return true;
  }

  bool expire() override {
    paused_until_.reset();
    return true;
  }

  void refuse_connections() const { shutdown(socket_.get(), SHUT_RDWR); }

 private:
  Descriptor socket_;
  std::shared_ptr<ConnectionHandler> handler_;
  std::optional<Clock::time_point> paused_until_;
};

Listener::Listener(const Acceptor& acceptor, Descriptor socket)
    : poll_loop_(acceptor.poll_loop),
      task_(std::make_shared<AcceptTask>(std::move(socket), acceptor.handler)) {
  poll_loop_->post([loop = poll_loop_.get(), task = task_] { loop->add(task); });
}

Listener::~Listener() {
  task_->refuse_connections();
  poll_loop_->post([loop = poll_loop_.get(), task = task_] { loop->remove(task); });
}

}  // namespace kvactor::backends::net
