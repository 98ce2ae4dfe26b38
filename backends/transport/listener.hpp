#pragma once

#include <memory>

#include "backends/transport/poll_loop.hpp"

namespace kvactor::backends::net {

/// Takes the connections that a listener accepts, on the poll loop's thread.
class ConnectionHandler {
 public:
  virtual ~ConnectionHandler() = default;

  virtual void serve(Descriptor connection) = 0;
  /// Called when the process is out of descriptors. Returns whether it has freed one.
  virtual bool make_room() { return false; }
};

/// The loop that accepts connections, and the handler that gets them.
struct Acceptor {
  std::shared_ptr<PollLoop> poll_loop;
  std::shared_ptr<ConnectionHandler> handler;
};

/// Has the poll loop accept connections on a socket for as long as this object lives. Any thread
/// may create and destroy it.
class Listener {
 public:
  Listener(const Acceptor& acceptor, Descriptor socket);
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  /// The address is free when it returns.
  ~Listener();

 private:
  class AcceptTask;

  std::shared_ptr<PollLoop> poll_loop_;
  std::shared_ptr<AcceptTask> task_;
};

}  // namespace kvactor::backends::net
