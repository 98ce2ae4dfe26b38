#include "backends/transport/listener.hpp"

#include <cerrno>

#include "backends/transport/socket.hpp"

namespace kvactor::backends::net {

class Listener::Accepting final : public SocketTask {
 public:
  Accepting(Descriptor socket, std::shared_ptr<Service> service)
      : socket_(std::move(socket)), service_(std::move(service)) {}

  [[nodiscard]] Wait wait() const override {
    return paused_until_ ? Wait{.deadline = *paused_until_} : Wait{socket_.get()};
  }

  /// One for each round, so that a flood of connections leaves time for the handshakes.
  bool advance() override {
    if (Descriptor connection = accept_from(socket_)) {
      service_->serve(std::move(connection));
      return true;
    }
    const bool is_passing = errno == ECONNABORTED || errno == EINTR;
    if (is_passing || ((errno == EMFILE || errno == ENFILE) && service_->make_room())) return true;
    // The socket stays readable while a connection waits that cannot be taken.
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
  std::shared_ptr<Service> service_;
  std::optional<Clock::time_point> paused_until_;
};

Listener::Listener(const Reception& reception, Descriptor socket)
    : poll_loop_(reception.poll_loop),
      accepting_(std::make_shared<Accepting>(std::move(socket), reception.service)) {
  poll_loop_->post([board = poll_loop_.get(), task = accepting_] { board->add(task); });
}

Listener::~Listener() {
  accepting_->refuse_connections();
  poll_loop_->post([board = poll_loop_.get(), task = accepting_] { board->remove(task); });
}

}  // namespace kvactor::backends::net
