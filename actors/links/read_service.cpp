#include "actors/links/read_service.hpp"

#include "core/pool/item_lists.hpp"
#include "messages/steps.hpp"

namespace kvactor::actors {
namespace {

/// One is on its way, one is being sent, and one is being pinned or read from disk.
constexpr std::size_t windows_per_link = 3;
/// Shorter parts are copied to the stream, which takes fewer calls and no receipt.
constexpr std::uint64_t least_lent_part_bytes = 32_KiB;

}  // namespace

ReadService::~ReadService() {
  send_from_destructor([this] {
    if (asked_loan_ != 0) end_loan(asked_loan_, nullptr);
    for (Window& window : windows_) end_loan(window.loan, std::move(window.payload));
  });
}

void ReadService::end_loan(std::uint64_t loan, core::link::PayloadPointer payload) const {
  tell(serving_.actors.lender, messages::EndLinkLoan{reader_, loan, std::move(payload)});
}

void ReadService::begin(messages::CachePointer cache, pb::Read request, core::Time deadline) {
  cache_ = std::move(cache);
  request_ = std::move(request);
  deadline_ = deadline;
  store_deadline_ = core::deadline_after(
      serving_.server.now(), Duration(std::max<std::int64_t>(request_.store_time_ns(), 0)));
  next_item_ = 0;
  first_sent_at_.reset();
  paced_bytes_ = 0;
  borrow();
}

void ReadService::fail(const Status& why) {
  if (is_over()) return;
  cache_ = nullptr;
  if (asked_loan_ != 0) end_loan(std::exchange(asked_loan_, 0), nullptr);
  pb::Frame frame;
  *frame.mutable_window() = messages::status_reply<pb::Window>(why);
  serving_.connection.send(frame);
}

/// It goes by the pace of this read's earlier windows. The blocks that do arrive are hits, so a
/// read is cut off at the first window that would be late, and not at its start.
bool ReadService::can_finish_in_time(std::uint64_t size_bytes) const {
  const core::Time now = serving_.server.now();
  if (now >= deadline_) return false;
  // The store has a deadline of its own, after which its blocks are misses.
  if (paced_bytes_ == 0 || request_.has_store_time_ns()) return true;
  const double windows = static_cast<double>(size_bytes) / static_cast<double>(paced_bytes_);
  return (last_sent_at_ - *first_sent_at_) * windows < deadline_ - now;
}

void ReadService::borrow() {
  if (is_over() || asked_loan_ != 0 || windows_.size() >= windows_per_link) return;
  const auto rest = messages::items_of(request_).subspan(next_item_);
  const auto items =
      rest.first(core::leading_items(rest, cache_->part_bytes, request_.window_bytes()));
  if (!can_finish_in_time(core::bytes_of(items, cache_->part_bytes))) {
    return fail({Code::sdk_timeout, "its holder could not have sent the next blocks in time"});
  }
  auto lend = messages::make<pb::Lend>(serving_.context_for(request_.context(), deadline_), items);
  lend.set_loan(asked_loan_ = serving_.fresh_id());
  lend.set_epoch(request_.position().epoch());
  if (request_.has_store_time_ns()) {
    lend.set_store_time_ns((store_deadline_ - serving_.server.now()).count());
  }
  auto span = messages::open_span(*serving_.connection.setup().counters,
                                  messages::step_of<pb::Lend>(), lend.context());
  const Window window{asked_loan_, std::make_shared<core::link::Payload>()};
  serving_.ask(
      serving_.actors.lender,
      messages::Borrow{cache_, std::move(lend), window.payload, request_.position()},
      [this, window](pb::Lent& lent) {
        if (window.loan != asked_loan_) return;
        if (const Status status = messages::status_of(lent); !status) return fail(status);
        if (serving_.server.now() >= deadline_) return fail(core::explained(Code::sdk_timeout));
        asked_loan_ = 0;
        send(window, lent);
        borrow();
      },
      std::move(span));
}

void ReadService::send(Window window, pb::Lent& lent) {
  core::link::Payload& payload = *window.payload;
  const std::uint64_t size_bytes = core::bytes_of(payload.items, payload.part_bytes);
  payload.is_lent = serving_.connection.stream().path() != core::link::Path::tls &&
                    size_bytes > core::small_load_bytes &&
                    size_bytes >= payload.items.size() * least_lent_part_bytes;
  next_item_ += lent.codes().size() / sizeof(Code);
  if (next_item_ == messages::items_of(request_).size()) cache_ = nullptr;

  pb::Frame frame;
  frame.mutable_window()->set_codes(std::move(*lent.mutable_codes()));
  frame.mutable_window()->set_from_disk(std::move(*lent.mutable_from_disk()));
  frame.mutable_window()->set_wants_receipt(payload.is_lent);
  if (request_.wants_origins())
    frame.mutable_window()->set_origins(messages::pack(payload.origins));
  serving_.connection.send(frame, window.payload, [this, loan = window.loan] { sent(loan); });
  windows_.push_back(std::move(window));
}

void ReadService::sent(std::uint64_t loan) {
  const auto window = std::ranges::find(windows_, loan, &Window::loan);
  last_sent_at_ = serving_.server.now();
  if (first_sent_at_) {
    paced_bytes_ += core::bytes_of(window->payload->items, window->payload->part_bytes);
  } else {
    first_sent_at_ = last_sent_at_;
  }
  window->is_sent = true;
  if (window->payload->is_lent) return;
  end_loan(loan, std::move(window->payload));
  windows_.erase(window);
  borrow();
}

bool ReadService::take_receipt() {
  if (windows_.empty() || !windows_.front().is_sent) return false;
  end_loan(windows_.front().loan, std::move(windows_.front().payload));
  windows_.pop_front();
  borrow();
  return true;
}

}  // namespace kvactor::actors
