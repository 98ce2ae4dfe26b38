#include "actors/sinks/home_write.hpp"

#include "actors/sinks/slot_writer.hpp"

namespace kvactor::actors {

HomeWrite::HomeWrite(Setup setup)
    : transfer_(setup.transfer),
      assignment_(setup.assignment),
      home_(std::move(setup.home)),
      expiry_(setup.expiry),
      ended_(std::move(setup.ended)),
      unwritten_(std::move(setup.items)) {}

pb::Context HomeWrite::to_home() const {
  pb::Context context = cluster().to_node(transfer_.request_context(), home_.id);
  // A request without any time would have no deadline.
  context.set_remaining_ns(std::max<std::int64_t>(context.remaining_ns(), 1));
  return context;
}

pb::AskSlots HomeWrite::terms() const {
  const TransferRequest& request = transfer_.request();
  auto ask = messages::make<pb::AskSlots>(to_home(), unwritten_);
  ask.set_epoch(request.epoch);
  ask.set_expiry_ns((expiry_ - transfer_.now()).count());
  ask.set_claimant(request.session.value_or(ask.context().operation_id()));
  ask.set_may_wait(request.may_wait);
  if (request.session) {
    ask.set_session(*request.session);
    ask.set_root(request.root != 0 ? request.root : cluster().member->profile.id);
  }
  return ask;
}

Status HomeWrite::take(const pb::Granted& answer) {
  Status status = messages::status_of(answer);
  const std::vector<Code> codes = messages::codes_of(answer);
  const bool is_first = window_items_ == 0;
  if (codes.size() != (is_first ? unwritten_.size() : window_items_)) {
    return status ? messages::malformed() : status;
  }
  if (is_first) {
    unwritten_ = settle_unwanted(assignment_, unwritten_, codes);
  } else {
    assignment_.settle(window(), codes);
    unwritten_.erase(unwritten_.begin(), unwritten_.begin() + std::ssize(codes));
  }
  if (!status) return status;
  const std::size_t count = answer.item_count();
  if (count > unwritten_.size() || (count == 0) != unwritten_.empty()) return messages::malformed();
  window_items_ = count;
  return {};
}

void HomeWrite::end(const Status& status) {
  const bool is_lost = status.code() == Code::unreachable || status.code() == Code::not_leader;
  const bool may_retry = is_lost && window_items_ == 0;
  std::exchange(ended_, nullptr)(status,
                                 may_retry ? std::move(unwritten_) : std::vector<core::Item>());
}

}  // namespace kvactor::actors
