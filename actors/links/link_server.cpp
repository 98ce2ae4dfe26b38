#include "actors/cluster/member.hpp"
#include "actors/links/read_service.hpp"
#include "actors/links/write_service.hpp"

namespace kvactor::actors {
namespace {

constexpr std::uint64_t max_window_bytes = 64_MiB;

/// The end of a link that another node has opened. It answers one request at a time, and reads no
/// further message while it cannot act on one, which bounds what a peer can ask of it.
///
/// Whatever the protocol does not allow ends the link. So does a request that is not over
/// `timeouts.peer` after its deadline.
class LinkServer final : public Actor<messages::LinkServerActor>, private Connection::Listener {
 public:
  LinkServer(caf::actor_config& config, LinkEnd end, messages::ServeLinks actors)
      : Actor(config, "link_server"),
        timeout_(end.setup->timeout),
        end_(std::move(end)),
        actors_(std::move(actors)) {}

  void on(messages::StreamReady notice) { connection_->ready(notice); }
  void on(messages::HangUp) { quit(); }

  void on(messages::Tick) {
    if (now() >= deadline_) {
      reads_->fail(core::explained(Code::sdk_timeout));
      writes_->fail(core::explained(Code::sdk_timeout));
    }
    if (!is_working() && !reads_->holds_blocks() && connection_->is_all_sent()) return;
    if (now() >= core::deadline_after(deadline_, timeout_)) {
      connection_->fail({Code::unreachable, "its request is long past its deadline"});
    } else if (is_working() && connection_->is_all_sent()) {
      pb::Frame busy;
      busy.set_busy(true);
      connection_->send(busy);
    }
    expect_beat();
    connection_->drive();
  }

 private:
  void on_start() override {
    const std::uint64_t id = end_.id;
    connection_.emplace(std::move(end_), handle(), static_cast<Listener&>(*this));
    serving_.emplace(Serving{*this, *connection_, std::move(actors_), id});
    reads_.emplace(*serving_);
    writes_.emplace(*serving_);
    connection_->expect_frame();
    connection_->drive();
  }

  /// The stream goes first, since it may be reading or writing what the services give back.
  void on_exit() override {
    connection_.reset();
    reads_.reset();
    writes_.reset();
    serving_.reset();
  }

  [[nodiscard]] bool is_working() const {
    return is_finding_cache_ || !reads_->is_over() || !writes_->is_over();
  }

  /// The beats tell the other end that this one is alive, and end a request at its deadline.
  void expect_beat() { tick_by(now() + timeout_ / beats_per_timeout); }

  void broke(const Status& /*cause*/) override { quit(); }
  void filled() override { writes_->filled(); }
  void refuse() { connection_->fail(messages::malformed()); }

  void heard(pb::Frame& frame) override {
    if (frame.kind_case() == pb::Frame::kReceipt) {
      return reads_->take_receipt() ? connection_->expect_frame() : refuse();
    }
    if (is_working() || reads_->holds_blocks() || connection_->has_queued()) return refuse();
    switch (frame.kind_case()) {
      case pb::Frame::kRead:
        return read(std::move(*frame.mutable_read()));
      case pb::Frame::kWrite:
        return write(std::move(*frame.mutable_write()));
      case pb::Frame::kProbe:
        return connection_->send(frame, nullptr, [this] { connection_->expect_frame(); });
      case pb::Frame::kFound:
        return pass_on(std::move(*frame.mutable_found()));
      case pb::Frame::kServed:
        return pass_on(std::move(*frame.mutable_served()));
      case pb::Frame::kAdopt:
        return pass_on(std::move(*frame.mutable_adopt()));
      case pb::Frame::kAdopted:
        return pass_on(std::move(*frame.mutable_adopted()));
      default:
        return refuse();
    }
  }

  template <class Notice>
  void pass_on(Notice notice) {
    *notice.mutable_context() = serving_->context_for(notice.context(), now() + timeout_);
    serving_->ask(serving_->actors.membership, messages::FromLink<Notice>{std::move(notice)},
                  [this](pb::Done&) { connection_->expect_frame(); });
  }

  /// Begins a request, and calls `then` with its cache, or with null if that is not open.
  template <class Request>
  void find_cache(const Request& request, std::function<void(const messages::CachePointer&)> then) {
    deadline_ = core::deadline_after(now(), messages::remaining(request.context()));
    expect_beat();
    is_finding_cache_ = true;
    serving_->ask(serving_->actors.membership, messages::FindCache{messages::cache_of(request)},
                  [this, then = std::move(then)](messages::FoundCache& found) {
                    is_finding_cache_ = false;
                    then(found.cache);
                  });
  }

  static bool are_valid(const std::string& items, const messages::SharedCache& cache) {
    return !items.empty() && messages::are_valid_items(items, cache.part_bytes.size());
  }

  static Status not_open() {
    return {Code::unreachable, "the other node does not have the cache open"};
  }

  void read(pb::Read received) {
    const auto request = std::make_shared<pb::Read>(std::move(received));
    find_cache(*request, [this, request](const messages::CachePointer& cache) {
      connection_->expect_frame();
      if (!cache) {
        pb::Frame frame;
        *frame.mutable_window() = messages::status_reply<pb::Window>(not_open());
        return connection_->send(frame);
      }
      if (!are_valid(request->items(), *cache) || !request->has_position()) return refuse();
      request->set_window_bytes(std::min(request->window_bytes(), max_window_bytes));
      reads_->begin(cache, std::move(*request), deadline_);
    });
  }

  void write(pb::Write received) {
    const auto request = std::make_shared<pb::Write>(std::move(received));
    find_cache(request->terms(), [this, request](const messages::CachePointer& cache) {
      if (!cache) {
        pb::Frame frame;
        *frame.mutable_granted() = messages::status_reply<pb::Granted>(not_open());
        connection_->expect_frame();
        return connection_->send(frame);
      }
      if (!are_valid(request->terms().items(), *cache)) return refuse();
      writes_->begin(cache, std::move(*request), deadline_);
    });
  }

  const Duration timeout_;
  /// These two only until the actor's first turn.
  LinkEnd end_;
  messages::ServeLinks actors_;

  std::optional<Connection> connection_;
  std::optional<Serving> serving_;
  std::optional<ReadService> reads_;
  std::optional<WriteService> writes_;
  bool is_finding_cache_ = false;
  /// Of the last request.
  core::Time deadline_;
};

}  // namespace

messages::LinkServerActor spawn_link_server(caf::actor_system& system, LinkEnd end,
                                            messages::ServeLinks servers) {
  return spawn<LinkServer>(system, Placement::scheduler, std::move(end), std::move(servers));
}

}  // namespace kvactor::actors
