#include "actors/sinks/slot_writer.hpp"

#include <algorithm>

#include "actors/cluster/member.hpp"

namespace kvactor::actors {

void claim_in_session(Transfer& transfer, std::span<const core::Item> items,
                      std::function<void(const pb::Claimed&)> then) {
  const TransferRequest& request = transfer.request();
  const Route& route = transfer.route();
  auto claim = messages::make<pb::Claim>(transfer.request_context(), items);
  claim.set_write(*request.session);
  if (request.root == 0) return transfer.ask(route.session, std::move(claim), std::move(then));
  *claim.mutable_context() = route.cluster->to_node(claim.context(), request.root);
  transfer.ask(route.cluster->member->leader, std::move(claim), std::move(then));
}

std::vector<core::Item> settle_unwanted(core::Assignment& assignment,
                                        std::span<const core::Item> items,
                                        std::span<const Code> codes) {
  std::vector<core::Item> wanted;
  for (std::size_t i = 0; i < codes.size(); ++i) {
    if (codes[i] == Code::ok) {
      wanted.push_back(items[i]);
    } else {
      assignment.settle(items.subspan(i, 1), codes.subspan(i, 1));
    }
  }
  return wanted;
}

SlotWriter::SlotWriter(Transfer& transfer, core::Assignment& assignment, bool keeps_slots)
    : transfer_(transfer),
      assignment_(assignment),
      keeps_slots_(keeps_slots),
      claimant_(transfer.request().session.value_or(transfer.request_context().operation_id())) {}

SlotWriter::~SlotWriter() {
  if (own_session_ == 0) return;
  send_from_destructor([this] {
    tell(transfer_.route().session, messages::abort_of(own_session_, transfer_.request_context()));
  });
}

void SlotWriter::start() {
  const TransferRequest& request = transfer_.request();
  const Route& route = transfer_.route();
  if (request.session) {
    return claim_in_session(transfer_, assignment_.items(), [this](const pb::Claimed& claimed) {
      session_expiry_ = core::deadline_after(transfer_.now(), Duration(claimed.expiry_ns()));
      reserved(messages::code_in(claimed), messages::codes_of(claimed));
    });
  }
  own_session_ = transfer_.fresh_id();
  session_expiry_ = request.deadline + session_grace;
  auto begin = messages::make<pb::Begin>(transfer_.request_context(), assignment_.items());
  begin.set_write(own_session_);
  begin.set_epoch(request.epoch);
  begin.mutable_open()->set_expiry_ns((session_expiry_ - transfer_.now()).count());
  transfer_.ask(route.session, std::move(begin), [this](const pb::Codes& begun) {
    reserved(messages::code_in(begun), messages::codes_of(begun));
  });
}

void SlotWriter::reserved(Code failure, const std::vector<Code>& codes) {
  if (failure != Code::ok) return assignment_.fail(failure);
  unwritten_ = settle_unwanted(assignment_, assignment_.items(), codes);
  next_window();
}

void SlotWriter::next_window() {
  if (unwritten_.empty()) return assignment_.done();
  const Route& route = transfer_.route();
  lease_ = transfer_.new_pool_lease();
  core::SlotRequest demand{lease_->id(), route.cache, claimant_, keeps_slots_, unwritten_};
  demand.filled_items = filled_items_;
  transfer_.ask(route.storage,
                messages::Allocate{transfer_.request_context(), std::move(demand),
                                   transfer_.request().may_wait},
                [this](messages::Leased& slots) {
                  if (slots.code != Code::ok) return assignment_.fail(slots.code);
                  assignment_.offer({std::move(slots.grant), lease_});
                });
}

pb::Filled SlotWriter::describe(const core::Grant& window) const {
  const TransferRequest& request = transfer_.request();
  auto filled = messages::make<pb::Filled>(transfer_.request_context(), window.items);
  filled.set_write(request.session.value_or(own_session_));
  filled.set_keep(request.session.has_value());
  filled.set_root(request.root);
  filled.set_epoch(request.epoch);
  filled.set_expiry_ns((session_expiry_ - transfer_.now()).count());
  return filled;
}

void SlotWriter::committed(const pb::Codes& answer) {
  const std::vector<Code> codes = messages::codes_of(answer);
  assignment_.settle(std::span(unwritten_).first(codes.size()), codes);
  filled_items_ += codes.size();
  unwritten_.erase(unwritten_.begin(), unwritten_.begin() + std::ssize(codes));
  // A chain is of no use past a gap, so a save stops at the first block that finds no room.
  const bool is_full = std::ranges::count(codes, Code::no_space) != 0;
  const Code failure = is_full ? Code::no_space : messages::status_of(answer).code();
  if (failure != Code::ok) return assignment_.fail(failure);
  next_window();
}

}  // namespace kvactor::actors
