
#include "actors/cluster/member.hpp"
#include "actors/transfer/use_reports.hpp"
#include "kvactor/cache.hpp"
#include "runtime/api/cache_operation.hpp"

// The beginning and the end of a write session.

namespace kvactor::detail {
namespace {

using messages::make;

void abort_session(const actors::Route& route, core::WriteId write) {
  actors::tell(route.session, messages::abort_of(write));
}

class BeginWriteOperation final : public BatchedOperation<WriteSession> {
 public:
  BeginWriteOperation(const Call& call, Duration expiry)
      : BatchedOperation(call), expiry_(expiry), tally_(selection_->blocks()) {}

 private:
  void send(const core::KeepAlive& keep_alive) override {
    // Only the request in flight owns the session, so that it is closed if the operation fails.
    std::shared_ptr<SessionState> session = session_.lock();
    auto begin = make<pb::Begin>(request_context(), batch_.items);
    if (!session) {
      session_ = session = std::make_shared<SessionState>(cache_, selection_);
      session->is_open = true;
      begin.mutable_open()->set_expiry_ns(expiry_.count());
      begin.mutable_open()->set_counted_items(std::max<std::size_t>(1, selection_->items()));
    }
    begin.set_write(session->write);
    begin.set_epoch(epoch_);
    ask_about(keep_alive, route().session, std::move(begin), session);
  }

  bool absorb(const std::vector<Code>& codes) override {
    tally_.record_any(batch_.items, codes);
    return true;
  }

  Result<WriteSession> conclude() override {
    std::shared_ptr<SessionState> session = session_.lock();
    session->begun = tally_.codes();
    return WriteSession(std::move(session), tally_.take_report());
  }

  Duration expiry_;
  core::Tally tally_;
  std::weak_ptr<SessionState> session_;
};

class JoinWriteOperation final : public BatchedOperation<WriteSession> {
 public:
  JoinWriteOperation(const Call& call, const SessionToken& token)
      : BatchedOperation(call),
        session_(std::make_shared<SessionState>(cache_, selection_, token)),
        tally_(selection_->blocks()) {}

 private:
  void send(const core::KeepAlive& keep_alive) override {
    auto claim = make<pb::Claim>(request_context(), batch_.items);
    claim.set_write(session_->write);
    if (session_->root == 0) {
      ask_about(keep_alive, route().session, std::move(claim));
    } else if (const auto& cluster = route().cluster) {
      *claim.mutable_context() = cluster->to_node(claim.context(), session_->root);
      ask_about(keep_alive, cluster->member->leader, std::move(claim));
    } else {
      stop({Code::invalid_argument,
            "the write session is another runtime's, and this one is in no cluster"});
    }
  }

  bool absorb(const std::vector<Code>& codes) override {
    tally_.record_any(batch_.items, codes);
    return true;
  }

  Result<WriteSession> conclude() override {
    session_->begun = tally_.codes();
    return WriteSession(session_, tally_.take_report());
  }

  std::shared_ptr<SessionState> session_;
  core::Tally tally_;
};

class FinishWriteOperation final : public CacheOperation<Report> {
 public:
  FinishWriteOperation(const Call& call, std::shared_ptr<SessionState> session)
      : CacheOperation(call), session_(std::move(session)), skip_(call.options.skip) {}

 private:
  void start(const core::KeepAlive& keep_alive) override {
    // It takes no credit, so only one may reach the actors for each session.
    if (!session_->is_open.exchange(false)) {
      stop(core::explained(Code::session_ended));
      return;
    }
    auto finish = make<pb::Finish>(request_context());
    finish.set_write(session_->write);
    for (std::size_t block = 0; block < selection_->blocks(); ++block) {
      finish.add_skip(skip_.contains(block));
    }
    ask(keep_alive, route().session, std::move(finish),
        [this, keep_alive](const pb::Codes& finished) {
          core::Tally tally(selection_->blocks());
          tally.codes() = messages::codes_of(finished);
          const auto known = std::ranges::find(session_->begun, Code::ok) - session_->begun.begin();
          actors::report_served(route(), request_context(), *selection_, known, keep_alive);
          Status status = tally.first_failure();
          complete_with({std::move(status), tally.take_report()});
        });
  }

  std::shared_ptr<SessionState> session_;
  Mask skip_;
};

}  // namespace

SessionState::SessionState(std::shared_ptr<CacheState> owner,
                           std::shared_ptr<const core::Selection> blocks)
    : cache(std::move(owner)), selection(std::move(blocks)), write(cache->gate->fresh_id()) {}

SessionState::SessionState(std::shared_ptr<CacheState> owner,
                           std::shared_ptr<const core::Selection> blocks, const SessionToken& token)
    : cache(std::move(owner)),
      selection(std::move(blocks)),
      write(token.write),
      root(token.node == cache->node ? 0 : token.node),
      is_joined(true) {}

SessionState::~SessionState() {
  if (!is_open) return;
  if (const core::KeepAlive keep_alive = cache->gate->enter()) abort_session(*cache->route, write);
}

OperationPointer submit_begin_write(const Call& call, Duration expiry) {
  return std::make_shared<BeginWriteOperation>(call, expiry)->submit(core::Traffic::lookup);
}

OperationPointer submit_join_write(const Call& call, const SessionToken& token) {
  return std::make_shared<JoinWriteOperation>(call, token)->submit(core::Traffic::lookup);
}

OperationPointer submit_finish_write(const Call& call, std::shared_ptr<SessionState> session) {
  return std::make_shared<FinishWriteOperation>(call, std::move(session))->submit(std::nullopt);
}

}  // namespace kvactor::detail
