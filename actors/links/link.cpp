#include "actors/base/actor.hpp"
#include "actors/cluster/member.hpp"
#include "actors/links/connection.hpp"

namespace kvactor::actors {
namespace {

/// The end of a link that has opened it. Whoever has taken it from the pool says and hears through
/// it, and it sees that each of those requests is answered.
class Link final : public Actor<messages::LinkActor>, private Connection::Listener {
 public:
  Link(caf::actor_config& config, LinkEnd end)
      : Actor(config, "link"), timeout_(end.setup->timeout), end_(std::move(end)) {}

  void on(messages::Say& order, const Reply<>& answer) {
    if (!connection_) return answer.fail(failure_);
    saying_.push_back(answer);
    connection_->send(order.frame, std::move(order.payload), [this] {
      saying_.front()({});
      saying_.pop_front();
    });
    drive();
  }

  void on(messages::Hear, const Reply<messages::Heard>& answer) {
    hearing_ = answer;
    if (unheard_) pass_on(*std::exchange(unheard_, std::nullopt));
    drive();
  }

  void on(messages::Fill& order, const Reply<>& answer) {
    if (!connection_) return answer.fail(failure_);
    filling_ = answer;
    ends_window_ = order.ends_window;
    connection_->expect_payload(std::move(order.payload));
    drive();
  }

  void on(messages::StreamReady notice) {
    if (connection_) connection_->ready(notice);
    after_driving();
  }

  void on(const messages::LookAtStream& /*order*/) {
    if (connection_) connection_->look();
    after_driving();
  }

  void on(messages::HangUp) {
    if (failure_) failure_ = core::explained(Code::unreachable);
    after_driving();
  }

  /// It counts beats and not time, so that a node that was itself frozen blames nobody.
  void on(messages::Tick) {
    has_beat_due_ = false;
    if (!connection_ || !is_waiting()) return;
    const std::uint64_t moved_bytes = connection_->moved_bytes();
    silent_beats_ =
        moved_bytes == std::exchange(moved_at_beat_, moved_bytes) ? silent_beats_ + 1 : 0;
    if (silent_beats_ == beats_per_timeout) {
      connection_->fail({Code::unreachable, "nothing has moved for timeouts.peer"}, true);
    }
    drive();
  }

 private:
  void on_start() override {
    connection_.emplace(std::move(end_), handle(), static_cast<Listener&>(*this));
    connection_->expect_frame();
    drive();
  }

  void on_exit() override { on(messages::HangUp{}); }

  [[nodiscard]] bool is_waiting() const { return hearing_ || filling_ || !saying_.empty(); }

  void drive() {
    if (connection_) connection_->drive();
    after_driving();
  }

  /// A link that has failed stays until the pool ends it, so that its user learns the cause.
  void after_driving() {
    if (failure_) {
      if (!is_waiting() || std::exchange(has_beat_due_, true)) return;
      moved_at_beat_ = connection_->moved_bytes();
      return tick_at(now() + timeout_ / beats_per_timeout);
    }
    connection_.reset();
    for (const Reply<>& answer : std::exchange(saying_, {})) answer.fail(failure_);
    if (filling_) std::exchange(filling_, std::nullopt)->fail(failure_);
    if (hearing_) (*std::exchange(hearing_, std::nullopt))({failure_.code(), failure_.message()});
  }

  void heard(pb::Frame& frame) override {
    silent_beats_ = 0;
    if (frame.kind_case() == pb::Frame::kBusy) {
      connection_->report_held_up();
      return connection_->expect_frame();
    }
    hearing_ ? pass_on(std::move(frame)) : (void)unheard_.emplace(std::move(frame));
  }

  void pass_on(pb::Frame frame) {
    const std::vector<Code> codes = messages::codes_of(frame.window());
    wants_receipt_ = frame.window().wants_receipt();
    if (connection_ && std::ranges::count(codes, Code::ok) == 0) connection_->expect_frame();
    (*std::exchange(hearing_, std::nullopt))({Code::ok, {}, std::move(frame)});
  }

  void filled() override {
    silent_beats_ = 0;
    (*std::exchange(filling_, std::nullopt))({});
    if (!ends_window_) return;
    connection_->expect_frame();
    if (!wants_receipt_) return;
    pb::Frame receipt;
    receipt.set_receipt(true);
    connection_->send(receipt);
  }

  void broke(const Status& cause) override { failure_ = cause; }

  const Duration timeout_;
  /// Only until the actor's first turn.
  LinkEnd end_;
  /// Empty once the link has failed.
  std::optional<Connection> connection_;
  Status failure_;

  std::deque<Reply<>> saying_;
  std::optional<Reply<messages::Heard>> hearing_;
  /// A message that has come before it was asked for.
  std::optional<pb::Frame> unheard_;
  std::optional<Reply<>> filling_;
  bool ends_window_ = false;
  bool wants_receipt_ = false;

  bool has_beat_due_ = false;
  std::uint64_t moved_at_beat_ = 0;
  int silent_beats_ = 0;
};

}  // namespace

messages::LinkActor spawn_link(caf::actor_system& system, LinkEnd end) {
  return spawn<Link>(system, Placement::scheduler, std::move(end));
}

}  // namespace kvactor::actors
