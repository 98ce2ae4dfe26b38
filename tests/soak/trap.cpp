#include "tests/soak/trap.hpp"

#include <cerrno>
#include <csignal>
#include <cstdint>
#include <ctime>
#include <functional>

#include <sys/mman.h>
#include <unistd.h>

#include "tests/soak/engine.hpp"

namespace kvactor::soak {
namespace {

/// What the signal's handler needs. It changes only while no page is protected.
struct {
  NodeBoard* board = nullptr;
  std::byte* page = nullptr;
  std::size_t page_bytes = 0;
  struct sigaction former_handler {};
} laid;

void set_access(int protection) {
  if (mprotect(laid.page, laid.page_bytes, protection) != 0) violate("mprotect failed");
}

void hold_copy(int /*signal*/, siginfo_t* fault, void* /*context*/) {
  const auto* address = static_cast<const std::byte*>(fault->si_addr);
  if (std::less()(address, laid.page) || !std::less()(address, laid.page + laid.page_bytes)) {
    // This is a real crash, which happens again once the handler returns.
    sigaction(SIGSEGV, &laid.former_handler, nullptr);
    return;
  }
  const int error = errno;
  NodeBoard& board = *laid.board;
  ++board.freezes;
  board.advance_trap(TrapStage::laid, TrapStage::holding);
  constexpr timespec moment{.tv_sec = 0, .tv_nsec = 1'000'000};
  while (board.trap == TrapStage::holding && !board.must_stop) nanosleep(&moment, nullptr);
  ++board.freezes;
  set_access(PROT_READ | PROT_WRITE);
  errno = error;
}

}  // namespace

Trap::Trap(NodeBoard& board, std::byte* address) {
  laid.board = &board;
  laid.page_bytes = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-reinterpret-cast): only an integer has a remainder
  laid.page = address - reinterpret_cast<std::uintptr_t>(address) % laid.page_bytes;
  struct sigaction handler {};
  handler.sa_sigaction = hold_copy;
  handler.sa_flags = SA_SIGINFO;
  sigaction(SIGSEGV, &handler, &laid.former_handler);
  board.advance_trap(TrapStage::wanted, TrapStage::laid);
  set_access(PROT_NONE);
}

Trap::~Trap() {
  set_access(PROT_READ | PROT_WRITE);
  sigaction(SIGSEGV, &laid.former_handler, nullptr);
  laid.board->advance_trap(TrapStage::laid, TrapStage::wanted);
}

}  // namespace kvactor::soak
