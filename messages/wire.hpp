#pragma once

#include <bit>
#include <cstring>
#include <ranges>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "core/assert.hpp"
#include "core/model/item.hpp"
#include "kvactor/result.hpp"
#include "messages/messages.pb.h"

// Between the plain types of `core` and the fields of messages.

namespace kvactor::messages {

static_assert(std::endian::native == std::endian::little);

/// No padding, so its bytes are its value.
template <class T>
concept Packable = std::has_unique_object_representations_v<T>;

template <std::ranges::contiguous_range Values>
std::string pack(const Values& values) {
  using Value = std::ranges::range_value_t<Values>;
  static_assert(Packable<Value>);
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(Value)};
}

template <Packable T>
std::vector<T> unpack(const std::string& bytes) {
  std::vector<T> values(bytes.size() / sizeof(T));
  if (!values.empty()) std::memcpy(values.data(), bytes.data(), values.size() * sizeof(T));
  return values;
}

/// Views the items in place. A string that holds one is too long to be stored inline, so it is
/// aligned.
inline std::span<const core::Item> items_in(const std::string& bytes) {
  if (bytes.size() < sizeof(core::Item)) return {};
  KVACTOR_ASSERT(reinterpret_cast<std::uintptr_t>(bytes.data()) % alignof(core::Item) == 0);
  return {reinterpret_cast<const core::Item*>(bytes.data()), bytes.size() / sizeof(core::Item)};
}

template <class Message>
std::span<const core::Item> items_of(const Message& message) {
  return items_in(message.items());
}

template <class Message>
std::vector<Code> codes_of(const Message& message) {
  return unpack<Code>(message.codes());
}

template <class Message>
Message make(const pb::Context& context) {
  Message message;
  *message.mutable_context() = context;
  return message;
}

template <class Message>
Message make(const pb::Context& context, std::span<const core::Item> items) {
  auto message = make<Message>(context);
  message.set_items(pack(items));
  return message;
}

inline pb::Release release_of(core::LeaseId lease, const pb::Context& context = {}) {
  auto release = make<pb::Release>(context);
  release.set_lease(lease);
  return release;
}

inline pb::Abort abort_of(core::WriteId write, const pb::Context& context = {}) {
  auto abort = make<pb::Abort>(context);
  abort.set_write(write);
  return abort;
}

}  // namespace kvactor::messages
