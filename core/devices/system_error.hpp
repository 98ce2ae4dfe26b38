#pragma once

#include <cerrno>

#include "kvactor/result.hpp"

namespace kvactor::core {

/// The code for a system call that has failed with this `errno`. A lack of descriptors or memory is
/// `out_of_resources`, whatever the call was for.
inline Code code_of_errno(int error, Code otherwise) {
  const bool is_lacking = error == EMFILE || error == ENFILE || error == ENOMEM;
  return is_lacking ? Code::out_of_resources : otherwise;
}

}  // namespace kvactor::core
