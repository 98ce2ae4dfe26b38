#pragma once

#include <stdexcept>

namespace kvactor::app {

/// An error in the user's arguments or input. A program exits with 2 for it, and with 1 for any
/// other exception.
class BadInput : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace kvactor::app
