#pragma once

#include <concepts>
#include <cstdint>
#include <span>
#include <utility>

#include "messages/cluster.pb.h"
#include "messages/wire.hpp"

// Which reply each request has, and how to make and read one.

namespace kvactor::messages {

// These are never defined or called. Only their types are used.

/// A request that is a plain struct names its reply itself.
template <class Request>
auto reply_to(const Request&) -> typename Request::Reply;

auto reply_to(const pb::Serve&) -> pb::ServiceReply;

// To a meta lookup actor.
auto reply_to(const pb::Match&) -> pb::Codes;
auto reply_to(const pb::Inspect&) -> pb::Holders;
auto reply_to(const pb::Retain&) -> pb::Codes;
auto reply_to(const pb::Reserve&) -> pb::Codes;
auto reply_to(const pb::Check&) -> pb::Codes;
auto reply_to(const pb::Unreserve&) -> pb::Done;
auto reply_to(const pb::Commit&) -> pb::Codes;
auto reply_to(const pb::Remove&) -> pb::Removed;
auto reply_to(const pb::Reset&) -> pb::NewEpoch;
auto reply_to(const pb::ApplyMarkers&) -> pb::Applied;
auto reply_to(const pb::Admit&) -> pb::Done;
auto reply_to(const pb::Permit&) -> pb::Permitted;
auto reply_to(const pb::Await&) -> pb::Done;

// To a session actor.
auto reply_to(const pb::Begin&) -> pb::Codes;
auto reply_to(const pb::Claim&) -> pb::Claimed;
auto reply_to(const pb::Filled&) -> pb::Codes;
auto reply_to(const pb::Finish&) -> pb::Codes;
auto reply_to(const pb::Abort&) -> pb::Done;

// To storage.
auto reply_to(const pb::Publish&) -> pb::Codes;
auto reply_to(const pb::Release&) -> pb::Codes;
auto reply_to(const pb::Found&) -> pb::Done;
auto reply_to(const pb::Protect&) -> pb::Done;
auto reply_to(const pb::Served&) -> pb::Done;
auto reply_to(const pb::Drop&) -> pb::Done;
auto reply_to(const pb::RaiseEpoch&) -> pb::Done;
auto reply_to(const pb::Flush&) -> pb::Flushed;

// To a store actor.
auto reply_to(const pb::FindStored&) -> pb::Codes;
auto reply_to(const pb::WriteMarker&) -> pb::Applied;

// Between a node and its leader.
auto reply_to(const pb::Ping&) -> pb::Done;
auto reply_to(const pb::Poll&) -> pb::Polled;
auto reply_to(const pb::Leave&) -> pb::Done;
auto reply_to(const pb::Forget&) -> pb::Done;
auto reply_to(const pb::Attach&) -> pb::Done;
auto reply_to(const pb::Usage&) -> pb::Done;
auto reply_to(const pb::Announce&) -> pb::Done;
auto reply_to(const pb::Lookup&) -> pb::Holders;
auto reply_to(const pb::Seek&) -> pb::Holders;
auto reply_to(const pb::FindHome&) -> pb::Holders;
auto reply_to(const pb::Roster&) -> pb::Done;
auto reply_to(const pb::Offer&) -> pb::OfferReply;
auto reply_to(const pb::Dismiss&) -> pb::Done;
auto reply_to(const pb::Sync&) -> pb::Done;

// From one node to another.
auto reply_to(const pb::Lend&) -> pb::Lent;
auto reply_to(const pb::Return&) -> pb::Codes;
auto reply_to(const pb::AskSlots&) -> pb::Granted;
auto reply_to(const pb::SlotsFilled&) -> pb::Granted;
auto reply_to(const pb::ReturnSlots&) -> pb::Done;
auto reply_to(const pb::Adopt&) -> pb::Done;
auto reply_to(const pb::Adopted&) -> pb::Done;

template <class Request>
using ReplyTo = decltype(reply_to(std::declval<const Request&>()));

/// A Protobuf reply, which starts with a status.
template <class Answer>
concept HasStatus = requires(Answer answer) {
  answer.set_message(answer.message());
};

template <HasStatus Answer>
Status status_of(const Answer& answer) {
  return {static_cast<Code>(answer.code()), answer.message()};
}

/// A local reply is a `Status` or a `Result`, or may have a `code`. Any other is empty on failure.
template <class Answer>
Code code_in(const Answer& answer) {
  if constexpr (HasStatus<Answer> || std::derived_from<Answer, Status>) {
    return static_cast<Code>(answer.code());
  } else if constexpr (requires { answer.code; }) {
    return answer.code;
  } else {
    return Code::ok;
  }
}

/// A reply that has nothing but this status, or as much of it as its type can hold.
template <class Answer = pb::Done>
Answer status_reply(const Status& status) {
  if constexpr (std::derived_from<Answer, Status>) {
    return status;
  } else {
    Answer answer{};
    if constexpr (HasStatus<Answer>) {
      answer.set_code(static_cast<std::int32_t>(status.code()));
      answer.set_message(status.message());
    } else if constexpr (requires { answer.code; }) {
      answer.code = status.code();
    }
    return answer;
  }
}

template <class Answer = pb::Codes>
Answer codes_reply(std::span<const Code> codes) {
  Answer answer;
  answer.set_codes(pack(codes));
  return answer;
}

}  // namespace kvactor::messages
