#include "tests/soak/trap.hpp"

#include <chrono>
#include <functional>
#include <thread>
#include <vector>

namespace kvactor::soak {
namespace {

thread_local bool has_laid_trap = false;

}  // namespace

void Trap::lay(std::span<const std::byte> buffer) {
  buffer_begin_ = buffer.data();
  buffer_end_ = buffer.data() + buffer.size();
  has_laid_trap = true;
  board_.advance_trap(TrapStage::wanted, TrapStage::laid);
}

void Trap::lift() {
  has_laid_trap = false;
  board_.advance_trap(TrapStage::laid, TrapStage::wanted);
}

bool Trap::is_laid_for(const core::Run& run) const {
  if (board_.trap != TrapStage::laid || run.from == nullptr) return false;
  // A small load reads the pool on its caller's thread, and not straight into the buffer.
  if (board_.trapped_copy == Copy::small_load) return has_laid_trap;
  const std::byte* own_end = board_.trapped_copy == Copy::save ? run.from : run.to;
  return !std::less()(own_end, buffer_begin_.load()) && std::less()(own_end, buffer_end_.load());
}

Code Trap::copy(std::span<const core::Run> runs, std::uint64_t job_bytes) noexcept {
  if (runs.empty() || !is_laid_for(runs.front())) return real_->copy(runs, job_bytes);
  core::Run first_half = runs.front();
  first_half.size_bytes /= 2;
  if (const Code code = real_->copy({&first_half, 1}, job_bytes); code != Code::ok) return code;
  hold();
  std::vector rest(runs.begin(), runs.end());
  rest.front().to += first_half.size_bytes;
  rest.front().from += first_half.size_bytes;
  rest.front().size_bytes -= first_half.size_bytes;
  return real_->copy(rest, job_bytes);
}

/// The wait counts as a freeze, since it makes calls late.
void Trap::hold() {
  ++board_.freezes;
  board_.advance_trap(TrapStage::laid, TrapStage::holding);
  while (board_.trap == TrapStage::holding && !board_.must_stop) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  ++board_.freezes;
}

}  // namespace kvactor::soak
