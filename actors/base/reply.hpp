#pragma once

#include <memory>
#include <utility>

#include "actors/base/send.hpp"
#include "core/model/tally.hpp"

namespace kvactor::actors {

/// The way back to whoever has sent a request. If it is destroyed unused it sends an error, since
/// CAF would leave the sender waiting for ever.
class ReturnPath {
 public:
  ReturnPath(caf::local_actor& receiver, Envelope& request);
  ReturnPath(const ReturnPath&) = delete;
  ReturnPath& operator=(const ReturnPath&) = delete;
  ~ReturnPath();

  /// False once the reply is sent, or if the request came by `tell`.
  [[nodiscard]] bool is_awaited() const { return sender_ != nullptr; }

  template <class Answer>
  void send(Answer answer) {
    if (span) span->end(messages::code_in(answer));
    if (is_awaited()) send_element(caf::mailbox_element_ptr(wrap(std::move(answer)).release()));
  }

  /// May be null. It ends with the reply.
  core::SpanPointer span;

 private:
  void send_element(caf::mailbox_element_ptr reply);

  caf::strong_actor_ptr receiver_;
  caf::strong_actor_ptr sender_;
  caf::message_id reply_id_;
};

/// A reply that an actor owes. Its copies stand for the same one, and only the first call counts.
template <class Answer = pb::Done>
class Reply {
 public:
  explicit Reply(std::shared_ptr<ReturnPath> path) : path_(std::move(path)) {}

  void operator()(Answer answer) const { path_->send(std::move(answer)); }
  /// Replies with only a status.
  void fail(const Status& why) const { path_->send(messages::status_reply<Answer>(why)); }
  void fail(Code code) const { fail(core::explained(code)); }

  /// The span lasts until the reply.
  void trace(core::SpanPointer span) const { path_->span = std::move(span); }

 private:
  std::shared_ptr<ReturnPath> path_;
};

template <class Request>
using ReplyFor = Reply<ReplyTo<Request>>;

}  // namespace kvactor::actors
