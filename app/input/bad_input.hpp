#pragma once

#include <stdexcept>

namespace kvactor::app {

/// What the user gave cannot work. The program exits with 2, and with 1 for any other exception.
class BadInput : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace kvactor::app
