#include "actors/links/links.hpp"
#include "actors/sinks/home_write.hpp"
#include "core/pool/item_lists.hpp"

namespace kvactor::actors {
namespace {

/// Blocks from a GPU pass through staging in windows of this size, so many at a time.
constexpr std::uint64_t staged_window_bytes = 16_MiB;
constexpr std::size_t staged_windows = 2;

/// Once the home has said which items it wants, their bytes follow without a pause: straight from
/// buffers in CPU memory, and otherwise through this node's staging.
class LinkWrite final : public HomeWrite {
 public:
  explicit LinkWrite(Setup setup) : HomeWrite(std::move(setup)) {}

  void start() override {
    const Member& member = *cluster().member;
    if (!member.links) return end(core::explained(Code::unreachable));
    lease_.emplace(member.links, home(), member.fresh_id());
    transfer().ask(
        member.links, lease_->request(core::Direction::save), [this](messages::TakenLink& taken) {
          if (taken.code != Code::ok) return finish({Code::unreachable, taken.cause});
          link_ = std::move(taken.link);
          lease_->set_idle(false);
          pb::Frame frame;
          *frame.mutable_write()->mutable_terms() = terms();
          frame.mutable_write()->set_chain(messages::pack(transfer().request().selection->chain()));
          tell(link_, messages::Say{std::move(frame)});
          hear();
        });
  }

  void copied(core::Piece piece) override {
    if (!lease_) return;
    const auto payload = std::make_shared<core::link::Payload>(
        core::link::Payload{piece.grant.items, cluster().cache->part_bytes, std::move(piece.grant),
                            std::move(piece.lease)});
    ++sending_;
    transfer().ask(link_, messages::Say{{}, payload}, [this](pb::Done&) {
      --sending_;
      stage();
    });
    is_staging_ = false;
    stage();
  }

 private:
  void hear() {
    transfer().ask(link_, messages::Hear{}, [this](const messages::Heard& heard) {
      if (!lease_) return;
      if (heard.code != Code::ok) return finish({heard.code, heard.cause});
      if (!heard.frame.has_granted()) return finish(messages::malformed());
      granted(heard.frame.granted());
    });
  }

  void granted(const pb::Granted& answer) {
    const bool is_first = window().empty();
    const std::uint64_t window_bytes = core::bytes_of(window(), cluster().cache->part_bytes);
    // A home answers for a window only when it has all its bytes.
    const bool is_early = sending_ != 0 || is_staging_;
    const Status status = is_early && answer.code() == 0 ? messages::malformed() : take(answer);
    if (status && transfer().buffer_access())
      cluster().member->counters->saved_bytes.add(window_bytes);
    if (!status || window().empty()) {
      lease_->set_idle(answer.item_count() == 0 && (status || is_first));
      return finish(status);
    }
    if (is_first) send_wanted();
    stageable_items_ = window().size();
    stage();
    hear();
  }

  void send_wanted() {
    unstaged_.assign(unwritten().begin(), unwritten().end());
    const auto buffers = transfer().buffer_access();
    if (!buffers) return;
    tell(link_,
         messages::Say{
             {},
             std::make_shared<core::link::Payload>(core::link::Payload{
                 std::exchange(unstaged_, {}), cluster().cache->part_bytes, {}, {}, buffers})});
  }

  /// Only items that have slots at the home are staged. Others would keep the staging from writes
  /// whose turn it is there.
  void stage() {
    if (!lease_ || unstaged_.empty() || stageable_items_ == 0 || is_staging_ ||
        sending_ == staged_windows)
      return;
    is_staging_ = true;
    const Route& route = transfer().route();
    const auto next = std::span(unstaged_).first(
        core::leading_items(std::span(unstaged_).first(stageable_items_),
                            cluster().cache->part_bytes, staged_window_bytes));
    const std::shared_ptr<PoolLease> staging = transfer().new_pool_lease();
    transfer().ask(
        route.storage,
        messages::Allocate{
            transfer().request_context(),
            {staging->id(), route.cache, staging->id(), false, {next.begin(), next.end()}},
            transfer().request().may_wait || sending_ != 0},
        [this, staging](messages::Leased& slots) {
          if (!lease_) return;
          if (slots.code != Code::ok) return finish(core::explained(slots.code));
          unstaged_.erase(unstaged_.begin(), unstaged_.begin() + std::ssize(slots.grant.items));
          stageable_items_ -= slots.grant.items.size();
          assignment().offer({std::move(slots.grant), staging});
        });
  }

  void finish(const Status& status) {
    lease_.reset();
    link_ = nullptr;
    end(status);
  }

  /// Empty once the write has ended.
  std::optional<LinkLease> lease_;
  messages::LinkActor link_;
  std::vector<core::Item> unstaged_;
  /// How many of those are in the window that the home has granted.
  std::size_t stageable_items_ = 0;
  /// Whether a window of staging is being asked for or filled, and how many are with the link.
  bool is_staging_ = false;
  std::size_t sending_ = 0;
};

}  // namespace

std::unique_ptr<HomeWrite> link_write(HomeWrite::Setup setup) {
  return std::make_unique<LinkWrite>(std::move(setup));
}

}  // namespace kvactor::actors
