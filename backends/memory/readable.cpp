#include "backends/memory/readable.hpp"

#include <algorithm>
#include <array>
#include <cerrno>

#include <fcntl.h>
#include <sys/uio.h>
#include <unistd.h>

#include "backends/process/standard_streams.hpp"

namespace kvactor::backends {
namespace {

/// Tests an address by writing its byte to a pipe. This is slower than `process_vm_readv`, but the
/// kernel reads the byte just as this process would.
bool is_readable(const void* address) {
  std::array<int, 2> ends{};
  occupy_closed_streams();
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return true;
  const bool faulted = write(ends[1], address, 1) < 0 && errno == EFAULT;
  for (const int end : ends) close(end);
  return !faulted;
}

}  // namespace

const void* first_unreadable(std::span<const void* const> addresses) {
  constexpr std::size_t per_call = 256;
  std::array<iovec, per_call> sources;
  std::array<char, per_call> bytes;
  while (!addresses.empty()) {
    const std::size_t count = std::min(per_call, addresses.size());
    for (std::size_t i = 0; i < count; ++i) sources[i] = {const_cast<void*>(addresses[i]), 1};
    // The kernel reads them for us, and stops with an error where we would have had a signal.
    const iovec target{bytes.data(), count};
    const ssize_t read = process_vm_readv(getpid(), &target, 1, sources.data(), count, 0);
    if (read < 0 && errno != EFAULT) return nullptr;
    const auto good = static_cast<std::size_t>(std::max<ssize_t>(read, 0));
    // Memory that a driver has mapped may be readable for us and yet not for that call.
    if (good < count) return is_readable(addresses[good]) ? nullptr : addresses[good];
    addresses = addresses.subspan(count);
  }
  return nullptr;
}

}  // namespace kvactor::backends
