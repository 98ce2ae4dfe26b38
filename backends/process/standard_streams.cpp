#include "backends/process/standard_streams.hpp"

#include <fcntl.h>
#include <unistd.h>

namespace kvactor::backends {

void occupy_closed_streams() noexcept {
  // `open` gives the lowest free number, so this never replaces a stream that the host has opened.
  for (int taken = 0; taken >= 0 && taken <= STDERR_FILENO;) {
    taken = open("/dev/null", O_PATH | O_CLOEXEC);
    if (taken > STDERR_FILENO) close(taken);
  }
}

}  // namespace kvactor::backends
