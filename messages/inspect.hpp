#pragma once

#include <concepts>
#include <string>

#include <caf/error.hpp>
#include <caf/sec.hpp>
#include <google/protobuf/message_lite.h>

namespace kvactor::pb {

/// How CAF serialises any of these messages.
template <class Inspector, std::derived_from<google::protobuf::MessageLite> Message>
typename Inspector::result_type inspect(Inspector& inspector, Message& message) {
  std::string bytes;
  if constexpr (Inspector::reads_state) {
    bytes = message.SerializeAsString();
    return inspector(bytes);
  } else {
    if (auto error = inspector(bytes)) return error;
    if (message.ParseFromString(bytes)) return {};
    return caf::sec::invalid_argument;
  }
}

}  // namespace kvactor::pb
