#pragma once

#include <memory>

#include "backends/transport/poll_loop.hpp"

namespace kvactor::backends::net {

/// Takes the connections that a listener accepts, on the switchboard's thread.
class Service {
 public:
  virtual ~Service() = default;

  virtual void serve(Descriptor connection) = 0;
  /// The process is out of descriptors. Returns whether it has freed one.
  virtual bool make_room() { return false; }
};

/// Where accepted connections go.
struct Reception {
  std::shared_ptr<PollLoop> poll_loop;
  std::shared_ptr<Service> service;
};

/// Accepts on a listening socket for as long as it lives, on whichever thread.
class Listener {
 public:
  Listener(const Reception& reception, Descriptor socket);
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  /// The address is free when it returns.
  ~Listener();

 private:
  class Accepting;

  std::shared_ptr<PollLoop> poll_loop_;
  std::shared_ptr<Accepting> accepting_;
};

}  // namespace kvactor::backends::net
