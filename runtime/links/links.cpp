#include "runtime/links/links.hpp"

#include <set>
#include <string>
#include <unordered_map>

#include <caf/actor_registry.hpp>
#include <caf/after.hpp>
#include <caf/event_based_actor.hpp>
#include <caf/io/basp_broker.hpp>
#include <caf/io/middleman.hpp>

#include "runtime/links/middleman.hpp"
#include "runtime/links/quiet.hpp"
#include "runtime/links/tls_scribe.hpp"

namespace kvactor::detail {
namespace {

using backends::net::Clock;
using backends::net::Link;
using Scribe = caf::intrusive_ptr<TlsScribe>;
using Signatures = std::set<std::string>;

/// BASP indexes published actors by port. A node publishes one actor, under this made-up port.
constexpr std::uint16_t basp_port = 1;

/// Waits for the broker's answer to one `connect`, and closes the link if none comes in time.
class ConnectWaiter final : public caf::event_based_actor {
 public:
  ConnectWaiter(caf::actor_config& config, Scribe scribe, Duration timeout, Links::Connected then)
      : event_based_actor(config),
        scribe_(std::move(scribe)),
        timeout_(timeout),
        then_(std::move(then)) {
    make_quiet(*this);
    set_error_handler(
        [this](caf::scheduled_actor*, caf::error&) { fail("it closed the connection"); });
  }

 private:
  caf::behavior make_behavior() override {
    return {[this](const caf::node_id&, caf::strong_actor_ptr& actor, const Signatures&) {
              if (!actor) return fail("it has published no actor");
              end(std::move(actor));
            },
            caf::after(timeout_) >> [this] { fail("it did not answer within timeouts.peer"); }};
  }

  void on_exit() override {
    scribe_ = nullptr;
    then_ = nullptr;
  }

  void fail(const char* why) {
    system().middleman().backend().post([scribe = scribe_] { scribe->close_now(); });
    end(Status(Code::unreachable, why));
  }

  void end(Result<caf::strong_actor_ptr> outcome) {
    quit();
    then_(std::move(outcome));
  }

  Scribe scribe_;
  Duration timeout_;
  Links::Connected then_;
};

}  // namespace

/// The open links. Apart from `post`, only a job of the multiplexer's may call it.
class Links::Table : public std::enable_shared_from_this<Table> {
 public:
  explicit Table(caf::actor_system& system)
      : system_(system),
        multiplexer_(static_cast<Multiplexer&>(system.middleman().backend())),
        broker_(basp_broker_of(system)) {}

  void post(std::function<void(Table&)> call) {
    multiplexer_.post([self = shared_from_this(), call = std::move(call)] {
      try {
        if (self->broker_) call(*self);
      } catch (const std::exception&) {
        // Nothing else on this thread would catch the exception, and every link can be made again.
        self->close_all();
      }
    });
  }

  void publish(caf::strong_actor_ptr actor) { published_ = std::move(actor); }

  /// Gives a link to the broker. `start` tells it whether this end is the client or the server.
  void adopt(const Link& link, const std::function<void(Table&, const Scribe&)>& start) {
    const caf::node_id node = caf_node_of(link.node);
    if (close(node)) {
      // The old link's proxies have posted their own removal, which would remove the new link's
      // proxies. So the new link waits behind those calls.
      return post([link, start](Table& table) { table.adopt(link, start); });
    }
    const auto scribe = caf::make_counted<TlsScribe>(
        multiplexer_, caf::io::connection_handle::from_int(++adopted_), link.stream,
        [self = shared_from_this(), node] { self->forget(node); });
    scribes_.emplace(node, scribe);
    // For a node without this entry, the broker spawns an actor that never ends.
    broker().spawn_servers.emplace(node, nullptr);
    start(*this, scribe);
    // The greeting's read may have taken more than the greeting from the socket.
    post([scribe](Table&) { scribe->receive(); });
  }

  void start_as_server(const Scribe& scribe) {
    tell_broker(nullptr, caf::publish_atom::value, caf::io::scribe_ptr(scribe), basp_port,
                published_, Signatures());
  }

  void start_as_client(const Scribe& scribe, Clock::time_point deadline, Connected then) {
    const Duration left = std::max<Duration>(deadline - Clock::now(), std::chrono::milliseconds(1));
    const caf::actor caller = system_.spawn<ConnectWaiter>(scribe, left, std::move(then));
    tell_broker(caf::actor_cast<caf::strong_actor_ptr>(caller), caf::connect_atom::value,
                caf::io::scribe_ptr(scribe), basp_port);
    // `last_seen` starts at zero, so the broker could time the link out before its first data.
    if (const auto found = broker().ctx.find(scribe->hdl()); found != broker().ctx.end()) {
      found->second.last_seen = system_.clock().now();
    }
  }

  /// Returns whether there was a link.
  bool close(const caf::node_id& node) {
    const auto found = scribes_.find(node);
    if (found == scribes_.end()) return false;
    Scribe(found->second)->close_now();
    return true;
  }

  void stop() {
    close_all();
    broker().instance.remove_published_actor(basp_port);
    if (published_) system_.registry().erase(published_->id());
    published_ = nullptr;
    broker_ = nullptr;
  }

 private:
  caf::io::basp_broker& broker() {
    return *static_cast<caf::io::basp_broker*>(caf::actor_cast<caf::abstract_actor*>(broker_));
  }

  /// Delivers a message at once, bypassing the mailbox, so that no link can be closed before the
  /// broker has it.
  template <class... Contents>
  void tell_broker(caf::strong_actor_ptr sender, Contents&&... contents) {
    const auto message = caf::make_mailbox_element(std::move(sender), caf::make_message_id(), {},
                                                   std::forward<Contents>(contents)...);
    broker().activate(&multiplexer_, *message);
  }

  void close_all() {
    for (const auto& [node, scribe] : std::exchange(scribes_, {})) scribe->close_now();
  }

  void forget(const caf::node_id& node) {
    scribes_.erase(node);
    broker().spawn_servers.erase(node);
  }

  caf::actor_system& system_;
  Multiplexer& multiplexer_;
  /// Null once it has stopped.
  caf::actor broker_;
  caf::strong_actor_ptr published_;
  std::unordered_map<caf::node_id, Scribe> scribes_;
  /// Numbers the broker's handles. Descriptors would not do, because they are reused.
  std::int64_t adopted_ = 0;
};

Links::Links(caf::actor_system& system) : table_(std::make_shared<Table>(system)) {}

void Links::publish(caf::strong_actor_ptr actor) const {
  table_->post([actor = std::move(actor)](Table& table) { table.publish(actor); });
}

void Links::accept(Link link) const {
  table_->post(
      [link = std::move(link)](Table& table) { table.adopt(link, &Table::start_as_server); });
}

void Links::connect(Link link, Clock::time_point deadline, Connected then) const {
  auto start = [deadline, then = std::move(then)](Table& table, const Scribe& scribe) {
    table.start_as_client(scribe, deadline, then);
  };
  table_->post([link = std::move(link), start](Table& table) { table.adopt(link, start); });
}

void Links::disconnect(const caf::node_id& node) const {
  table_->post([node](Table& table) { table.close(node); });
}

void Links::stop() const {
  table_->post(&Table::stop);
}

}  // namespace kvactor::detail
