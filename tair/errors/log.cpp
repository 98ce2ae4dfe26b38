#include "tair/errors/log.hpp"

#include <atomic>
#include <chrono>

#include <fmt/format.h>

#include "runtime/api/failures.hpp"

namespace kvactor::tair {
namespace {

constexpr std::uint64_t lines_per_second = 10;

std::atomic<std::int64_t> current_second{0};
std::atomic<std::uint64_t> lines_in_second{0};

}  // namespace

void log_failure(std::string_view what, const Status& status) noexcept try {
  if (status) return;
  const auto now = std::chrono::steady_clock::now().time_since_epoch();
  const std::int64_t second = std::chrono::duration_cast<std::chrono::seconds>(now).count();
  if (current_second.exchange(second) != second) {
    if (const std::uint64_t lines = lines_in_second.exchange(0); lines > lines_per_second) {
      detail::warn(fmt::format("{} more failures were not logged", lines - lines_per_second));
    }
  }
  if (lines_in_second++ < lines_per_second) {
    detail::warn(fmt::format("{}: {}", what, status.message()));
  }
} catch (const std::bad_alloc&) {
  // The caller still gets the code.
}

}  // namespace kvactor::tair
