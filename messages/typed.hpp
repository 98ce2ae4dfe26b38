#pragma once

#include <concepts>

#include <caf/replies_to.hpp>
#include <caf/typed_actor.hpp>

#include "messages/replies.hpp"

// An actor's interface is a `caf::typed_actor`, which is also the type of a handle to it. Each
// entry is `Answers<Request>`, or `caf::reacts_to<Notice>` for a message that has no reply.

namespace kvactor::messages {

template <class Request>
using Answers = typename caf::replies_to<Request>::template with<ReplyTo<Request>>;

template <class Interface, class Entry>
inline constexpr bool has_entry = false;

template <class... Entries, class Entry>
inline constexpr bool has_entry<caf::typed_actor<Entries...>, Entry> =
    (std::same_as<Entries, Entry> || ...);

template <class Interface, class Request>
concept RepliesTo = has_entry<Interface, Answers<Request>>;

template <class Interface, class Message>
concept Accepts = has_entry<Interface, caf::reacts_to<Message>> || RepliesTo<Interface, Message>;

}  // namespace kvactor::messages
