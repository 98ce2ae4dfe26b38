#pragma once

#include <array>
#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <string>

#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

// The virtual machine that boot.sh starts, as a test inside it sees it.

namespace kvactor::test {

/// Whether this process runs in that machine.
inline bool is_on_verbs() {
  return std::getenv("KVACTOR_TEST_VERBS") != nullptr;
}

/// The most that a packet of its devices carries.
constexpr std::uint64_t packet_bytes = 1024;

/// What the device rxe0 or rxe1 has counted.
inline std::uint64_t sent_packets(int rail) {
  std::uint64_t count = 0;
  std::ifstream("/sys/class/infiniband/rxe" + std::to_string(rail) +
                "/ports/1/hw_counters/sent_pkts") >>
      count;
  return count;
}

/// For a child. It also gives up root's right to pass the limit.
inline void limit_locked_memory(rlim_t size_bytes) {
  const rlimit limit{size_bytes, size_bytes};
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, 2> none{};
  if (setrlimit(RLIMIT_MEMLOCK, &limit) != 0 || syscall(SYS_capset, &header, none.data()) != 0) {
    std::abort();
  }
}

/// Takes the interfaces under both devices down, for good.
inline void cut_rails() {
  if (!is_on_verbs() || std::system("ip link set dummy0 down && ip link set dummy1 down") != 0) {
    std::abort();
  }
}

}  // namespace kvactor::test
