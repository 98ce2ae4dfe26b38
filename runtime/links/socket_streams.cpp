#include "runtime/links/socket_streams.hpp"

#include <system_error>
#include <utility>

#include "backends/tls/offer_exchange.hpp"
#include "core/model/refusal.hpp"

namespace kvactor::detail {

namespace net = backends::net;

SocketStreams::Thread::Thread(caf::actor_system& system, std::shared_ptr<net::ReadinessLoop> opened)
    : loop(std::move(opened)), actor(system, "streams") {
  actor.post([kept = loop] { kept->run(); });
}

std::shared_ptr<SocketStreams> SocketStreams::make(caf::actor_system& system,
                                                   std::shared_ptr<net::PollLoop> poll_loop,
                                                   net::TlsContext context, Options options) {
  auto made = std::make_shared<SocketStreams>(system, std::move(poll_loop), std::move(options));
  const Options& own = made->options_;
  made->handshakes_ = std::make_shared<net::Handshakes>(
      *made->poll_loop_, std::move(context), own.node,
      net::Traits{.carries_blocks = true, .trusts_network = own.trusts_network}, own.timeout,
      [weak = made->weak_from_this()](const net::Link& link) {
        if (const auto self = weak.lock()) self->serve(link);
      });
  std::optional<net::Acceptor> acceptor;
  if (own.listens) acceptor = net::Acceptor{made->poll_loop_, made->handshakes_};
  made->ports_ = std::make_unique<net::StreamPorts>(own.listen, std::move(acceptor));
  return made;
}

SocketStreams::SocketStreams(caf::actor_system& system, std::shared_ptr<net::PollLoop> poll_loop,
                             Options options)
    : system_(system), poll_loop_(std::move(poll_loop)), options_(std::move(options)) {}

void SocketStreams::accept(Accepted accepted) {
  const std::lock_guard lock(mutex_);
  if (!is_stopped_) accepted_.swap(accepted);
}

void SocketStreams::open(core::cluster::NodeId node, const std::string& address, Opened opened) {
  const auto deadline = Clock::now() + options_.timeout;
  poll_loop_->post([self = shared_from_this(), node, address, deadline, then = std::move(opened)] {
    const auto endpoints = self->ports_->locate(address);
    if (!endpoints) return then(net::cannot_reach(address, endpoints.status()));
    std::string names;
    for (const auto& each : *endpoints) names += (names.empty() ? "" : " or ") + each.address();
    self->dial(node, *endpoints, 0, deadline, [names, then](Made stream) {
      if (stream) return then(std::move(stream));
      then(net::cannot_reach(names, Status(Code::unreachable, stream.message())));
    });
  });
}

void SocketStreams::dial(core::cluster::NodeId node, const std::vector<net::Endpoint>& endpoints,
                         std::size_t tried, Clock::time_point deadline, const Opened& opened) {
  auto then = [self = shared_from_this(), node, endpoints, tried, deadline,
               opened](const Result<net::Link>& link) {
    if (link && link->node == node) {
      for (std::size_t i = 0; i < tried; ++i) self->handshakes_->forget_slowness(endpoints[i]);
      return self->choose_path(*link, true, opened);
    }
    // The first endpoint may be the leader's port, which passes from one node to another.
    if (tried + 1 < endpoints.size())
      return self->dial(node, endpoints, tried + 1, deadline, opened);
    opened(link ? Status(Code::unreachable, "another node is there") : link.status());
  };
  // A frozen node's kernel accepts connections, so each endpoint gets only its share of the time.
  // One endpoint's overtime does not shorten the next one's share.
  const Clock::time_point now = Clock::now();
  const Duration share =
      std::max<Duration>((deadline - now) / static_cast<std::int64_t>(endpoints.size() - tried),
                         options_.timeout / std::ssize(endpoints));
  handshakes_->dial({endpoints[tried]}, now + share, std::move(then));
}

void SocketStreams::serve(const net::Link& link) {
  choose_path(link, false, [weak = weak_from_this()](Made stream) {
    const auto self = weak.lock();
    if (!self || !stream) return;
    std::unique_lock lock(self->mutex_);
    const Accepted accepted = self->accepted_;
    lock.unlock();
    if (accepted) accepted(*std::move(stream));
  });
}

void SocketStreams::choose_path(const net::Link& link, bool is_opener, const Opened& then) {
  const Clock::time_point deadline = Clock::now() + options_.timeout;
  const auto loop = next_loop();
  if (!loop) return then(loop.status());
  if (!options_.trusts_network || !link.traits.trusts_network) {
    return then(net::make_tls_stream(link.stream, link.node, **loop));
  }
  std::shared_ptr<net::StreamUpgrade::Offer> offer;
  if (options_.upgrade) offer = options_.upgrade->offer(link.node, is_opener);
  net::exchange_offers(*poll_loop_, link.stream, offer ? offer->bytes() : std::string(), deadline,
                       [link, offer, loop = *loop, pool = options_.pool, deadline,
                        then](Result<std::string> theirs) {
                         if (!theirs) return then(theirs.status());
                         Made tcp = net::make_tcp_stream(link.stream->release_socket(), link.node,
                                                         *loop, pool);
                         if (!tcp || !offer || theirs->empty()) return then(std::move(tcp));
                         offer->complete(*std::move(theirs), *std::move(tcp), deadline, then);
                       });
}

Result<std::shared_ptr<net::ReadinessLoop>> SocketStreams::next_loop() {
  const std::lock_guard lock(mutex_);
  if (is_stopped_) return Status(Code::shut_down, "this node has stopped");
  // All start together, so that what a node takes from its host does not creep up later.
  while (threads_.size() < options_.threads) {
    auto loop = net::ReadinessLoop::open();
    try {
      if (loop) threads_.emplace_back(system_, *loop);
    } catch (const std::system_error& error) {
      loop =
          core::refuse(Code::out_of_resources, "this node cannot start a thread: {}", error.what());
    }
    if (threads_.empty()) return loop;
    if (!loop) break;
  }
  return threads_[turn_++ % threads_.size()].loop;
}

void SocketStreams::stop() {
  ports_->stop();
  std::unique_lock lock(mutex_);
  is_stopped_ = true;
  const Accepted dropped = std::exchange(accepted_, nullptr);
  const std::deque<Thread> threads = std::exchange(threads_, std::deque<Thread>());
  lock.unlock();
  for (const Thread& each : threads) each.loop->stop();
  if (options_.upgrade) options_.upgrade->stop();
}

}  // namespace kvactor::detail
