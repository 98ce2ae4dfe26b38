#pragma once

#include <cerrno>
#include <system_error>
#include <utility>

#include "core/model/refusal.hpp"

namespace kvactor::core {

/// The code for a system call that has failed with this `errno`. A lack of descriptors or memory is
/// `out_of_resources`, whatever the call was for.
inline Code code_of_errno(int error, Code otherwise) {
  const bool is_lacking = error == EMFILE || error == ENFILE || error == ENOMEM;
  return is_lacking ? Code::out_of_resources : otherwise;
}

/// The failure of such a call. Its formatted message ends with a colon and the text of `error`.
template <class... Args>
Status refuse_errno(int error, Code otherwise, fmt::format_string<Args...> what, Args&&... args) {
  return refuse(code_of_errno(error, otherwise), "{}: {}",
                fmt::format(what, std::forward<Args>(args)...),
                std::generic_category().message(error));
}

}  // namespace kvactor::core
