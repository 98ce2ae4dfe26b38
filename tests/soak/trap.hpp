#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <span>

#include "backends/memory/host_copy.hpp"
#include "tests/soak/board.hpp"

namespace kvactor::soak {

/// A node's copier, which can hold one call's copy up halfway through its first run of bytes. It
/// says so on the board, for the supervisor to freeze the node there, and goes on after the thaw.
/// The runtime cannot tell this from a freeze that has struck by chance.
class Trap final : public core::Copier {
 public:
  explicit Trap(NodeBoard& board) : board_(board) {}

  /// For the call that this thread is about to make with this buffer. One thread lays all traps.
  void lay(std::span<const std::byte> buffer);
  /// After that call has completed. If it has copied nothing, a trap is wanted again.
  void lift();

  Code copy(std::span<const core::Run> runs, std::uint64_t job_bytes) noexcept override;

 private:
  [[nodiscard]] bool is_laid_for(const core::Run& run) const;
  void hold();

  NodeBoard& board_;
  const std::shared_ptr<core::Copier> real_ = backends::make_host_copier();
  std::atomic<const std::byte*> buffer_begin_ = nullptr;
  std::atomic<const std::byte*> buffer_end_ = nullptr;
};

}  // namespace kvactor::soak
