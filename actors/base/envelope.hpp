#pragma once

#include <memory>
#include <utility>

#include <caf/mailbox_element.hpp>

namespace kvactor::actors {

/// Only its address is used, to tell the types of messages apart.
template <class Message>
inline char type_tag = 0;

/// A message of any type, in a CAF mailbox.
///
/// CAF's own elements instantiate code to copy, print, serialise and match each type of message,
/// which takes most of an actor's compile time. An envelope needs only the type's destructor, so a
/// message may also be move-only.
class Envelope : public caf::mailbox_element {
 public:
  ~Envelope() override;

  /// Null if the message has another type.
  template <class Message>
  Message* get();

  /// CAF sees an empty message, unless the envelope is on its way to another node.
  caf::type_erased_tuple& content() final;
  [[nodiscard]] const caf::type_erased_tuple& content() const final;
  caf::message move_content_to_message() final;
  [[nodiscard]] caf::message copy_content_to_message() const final;

 protected:
  explicit Envelope(const char* type);

 private:
  const char* type_;
  caf::empty_type_erased_tuple content_;
};

using EnvelopePointer = std::unique_ptr<Envelope>;

template <class Message>
struct EnvelopeOf final : Envelope {
  explicit EnvelopeOf(Message&& sent) : Envelope(&type_tag<Message>), message(std::move(sent)) {}

  Message message;
};

template <class Message>
Message* Envelope::get() {
  return type_ == &type_tag<Message> ? &static_cast<EnvelopeOf<Message>*>(this)->message : nullptr;
}

template <class Message>
EnvelopePointer wrap(Message message) {
  // NOLINTNEXTLINE(modernize-make-unique): it would instantiate a unique_ptr for each type
  return EnvelopePointer(new EnvelopeOf<Message>(std::move(message)));
}

/// Parses what another node has sent. Null unless it is one of the messages that cross nodes.
EnvelopePointer parse_remote(const caf::type_erased_tuple& content);

}  // namespace kvactor::actors
