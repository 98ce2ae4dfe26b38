#include "actors/links/write_service.hpp"

#include "messages/steps.hpp"

namespace kvactor::actors {

template <class Request>
Request WriteService::make_request() const {
  auto request = messages::make<Request>(context_);
  request.mutable_context()->set_remaining_ns(
      std::max<std::int64_t>((deadline_ - serving_.server.now()).count(), 1));
  request.set_write(write_);
  return request;
}

template <class Request>
void WriteService::ask_grantor(Request request) {
  auto span = messages::open_span(*serving_.connection.setup().counters,
                                  messages::step_of<Request>(), request.context());
  serving_.ask(
      serving_.actors.membership, messages::FromLink<Request>{std::move(request)},
      [this, write = write_](pb::Granted& answer) {
        if (!is_over() && write == write_) granted(answer);
      },
      std::move(span));
}

WriteService::~WriteService() {
  if (!is_over()) send_from_destructor([this] { return_slots(); });
}

void WriteService::return_slots() const {
  tell(serving_.actors.membership,
       messages::FromLink<pb::ReturnSlots>{make_request<pb::ReturnSlots>()});
}

void WriteService::begin(messages::CachePointer cache, pb::Write request, core::Time deadline) {
  pb::AskSlots& terms = *request.mutable_terms();
  cache_ = std::move(cache);
  deadline_ = deadline;
  context_ = *terms.mutable_context() = serving_.context_for(terms.context(), deadline);
  has_invited_ = false;
  unwritten_ = messages::unpack<core::Item>(terms.items());

  auto protect = messages::make<pb::Protect>(context_);
  protect.set_items(std::move(*request.mutable_chain()));
  protect.set_claimant(terms.claimant());
  tell(serving_.actors.membership, messages::FromLink<pb::Protect>{std::move(protect)});

  terms.set_write(write_ = serving_.fresh_id());
  terms.clear_mapping();
  terms.clear_uses_gpu();
  terms.clear_numa_node();
  ask_grantor(std::move(terms));
}

void WriteService::granted(pb::Granted& answer) {
  const core::cluster::SlotAddresses where = messages::from_message(answer.slot_addresses());
  lease_ = answer.lease();
  answer.clear_slot_addresses();
  answer.clear_lease();
  if (answer.item_count() == 0) return end(std::move(answer));

  if (!std::exchange(has_invited_, true)) {
    const std::vector<Code> codes = messages::codes_of(answer);
    std::size_t wanted = 0;
    for (std::size_t i = 0; i < codes.size(); ++i) {
      if (codes[i] == Code::ok) unwritten_[wanted++] = unwritten_[i];
    }
    unwritten_.resize(wanted);
  }
  const auto rest = unwritten_.begin() + answer.item_count();
  window_ = std::make_shared<core::link::Payload>(
      core::link::Payload{{unwritten_.begin(), rest}, cache_->part_bytes});
  unwritten_.erase(unwritten_.begin(), rest);
  auto slots =
      where.in(serving_.connection.setup().memory->bytes(), window_->items, cache_->part_bytes);
  if (!slots) return fail(messages::malformed());
  window_->slots = std::move(*slots);
  serving_.connection.expect_payload(window_, true);

  pb::Frame frame;
  *frame.mutable_granted() = std::move(answer);
  serving_.connection.send(frame);
}

void WriteService::filled() {
  if (window_->failure != Code::ok) return fail(core::explained(window_->failure));
  if (window_->has_new_checksums) {
    tell(serving_.connection.setup().storage,
         messages::KeepChecksums{lease_, std::move(window_->checksums)});
  }
  window_ = nullptr;
  ask_grantor(make_request<pb::SlotsFilled>());
}

void WriteService::fail(const Status& why) {
  if (!is_over()) end(messages::status_reply<pb::Granted>(why));
}

/// After a failure the writer may have sent any number of bytes. It closes the link once it has
/// heard the cause, which a reset from this end could destroy on its way.
void WriteService::end(pb::Granted last) {
  cache_ = nullptr;
  window_ = nullptr;
  // A failure need not be the grantor's, which would have ended the write.
  if (last.code() != 0) return_slots();
  if (has_invited_ && last.code() != 0) {
    serving_.connection.expect_nothing_useful();
  } else {
    serving_.connection.expect_frame();
  }
  pb::Frame frame;
  *frame.mutable_granted() = std::move(last);
  serving_.connection.send(frame);
}

}  // namespace kvactor::actors
