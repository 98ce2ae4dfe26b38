#include "tests/soak/plant.hpp"

#include <array>
#include <cstdio>
#include <cstdlib>
#include <list>
#include <stdexcept>
#include <string>
#include <thread>
#include <utility>

#include <sys/mman.h>
#include <unistd.h>

#include "kvactor/units.hpp"

namespace kvactor::soak {
namespace {

void leak() {
  static std::list<std::string> kept;
  kept.emplace_back(2_MiB, 'x');
  for (int each = 0; each < 4; ++each) {
    if (dup(STDERR_FILENO) < 0) return;
    if (mmap(nullptr, 1, PROT_NONE, MAP_SHARED | MAP_ANONYMOUS, -1, 0) == MAP_FAILED) return;
  }
  std::thread(pause).detach();
}

}  // namespace

Plant plant_named(std::string_view name) {
  using enum Plant;
  constexpr std::array<std::pair<std::string_view, Plant>, 9> plants{{
      {"wrong-byte", wrong_byte},
      {"late-write", late_write},
      {"double-completion", double_completion},
      {"lost-completion", lost_completion},
      {"crash", crash},
      {"stdout", writes_stdout},
      {"leaks", leaks},
      {"no-recovery", no_recovery},
      {"kept-slots", kept_slots},
  }};
  for (const auto& [known, plant] : plants) {
    if (name == known) return plant;
  }
  throw std::invalid_argument("there is no plant '" + std::string(name) + "'");
}

void do_harm(Plant plant) {
  if (plant == Plant::crash) std::abort();
  if (plant == Plant::writes_stdout) std::puts("planted");
  if (plant == Plant::leaks) leak();
}

}  // namespace kvactor::soak
