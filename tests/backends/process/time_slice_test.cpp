#include "backends/process/time_slice.hpp"

#include <array>
#include <cstddef>

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "tests/support/catch.hpp"
#include "tests/support/process.hpp"

namespace kvactor::test {

TEST_CASE("a thread with a short time slice keeps its policy and its priority") {
  const int policy = GENERATE(SCHED_OTHER, SCHED_BATCH);
  CHECK(in_child([policy] {
          constexpr int lowest_priority = 19;
          const sched_param none{};
          if (sched_setscheduler(0, policy, &none) != 0) return 2;
          if (setpriority(PRIO_PROCESS, 0, lowest_priority) != 0) return 3;
          backends::shorten_time_slice();
          const bool is_kept =
              sched_getscheduler(0) == policy && getpriority(PRIO_PROCESS, 0) == lowest_priority;
          return is_kept ? 0 : 1;
        }) == 0);
}

TEST_CASE("asking for a short time slice does not trip a filter that forbids it") {
  CHECK(in_child([] {
          std::array<sock_filter, 4> rules{{
              {BPF_LD | BPF_W | BPF_ABS, 0, 0, offsetof(seccomp_data, nr)},
              {BPF_JMP | BPF_JEQ | BPF_K, 0, 1, SYS_sched_setattr},
              {BPF_RET | BPF_K, 0, 0, SECCOMP_RET_KILL_PROCESS},
              {BPF_RET | BPF_K, 0, 0, SECCOMP_RET_ALLOW},
          }};
          const sock_fprog program{rules.size(), rules.data()};
          prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
          prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program);
          backends::shorten_time_slice();
          return 0;
        }) == 0);
}

}  // namespace kvactor::test
