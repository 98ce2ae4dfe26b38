#pragma once

#include <cstddef>

#include "tests/soak/board.hpp"

namespace kvactor::soak {

/// Holds a copy up in its middle, for the supervisor to freeze the node there.
///
/// It takes all access to one page of a call's buffer away. Whichever thread copies that page
/// faults, says so on the board, and stays in the signal's handler until the node is thawed. The
/// runtime cannot tell this from a freeze that has struck by chance. A process has one at a time.
class Trap {
 public:
  /// The whole page around `address` must be part of the buffer.
  Trap(NodeBoard& board, std::byte* address);
  Trap(const Trap&) = delete;
  Trap& operator=(const Trap&) = delete;
  /// The call must have completed. If it has not reached the page, a trap is wanted again.
  ~Trap();
};

}  // namespace kvactor::soak
