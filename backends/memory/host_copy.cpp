#include "backends/memory/host_copy.hpp"

#include <algorithm>
#include <cstring>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

#include "kvactor/units.hpp"

namespace kvactor::backends {
namespace {

using core::Run;

void copy_plain(const Run& run) {
  if (run.from == nullptr) {
    std::memset(run.to, 0, run.size_bytes);
  } else {
    std::memcpy(run.to, run.from, run.size_bytes);
  }
}

class PortableCopier final : public core::Copier {
 public:
  Code copy(std::span<const Run> runs, std::uint64_t /*job_bytes*/) noexcept override {
    for (const Run& run : runs) copy_plain(run);
    return Code::ok;
  }
};

#if defined(__x86_64__)

constexpr std::size_t line_bytes = 64;
/// A job smaller than this uses plain stores, since its bytes are likely to be used while they are
/// still in the processor's cache.
constexpr std::uint64_t streamed_job_bytes = 1_MiB;
constexpr std::size_t streamed_run_bytes = 512;
/// Cache lines are prefetched this far ahead of their copy, across the ends of runs too.
constexpr std::size_t ahead_bytes = 2_KiB;

/// Copies whole cache lines to an aligned address, and meanwhile prefetches as many from `coming`.
using StreamLines = void (*)(Run lines, const std::byte* coming);

void stream_sse2(Run lines, const std::byte* coming) {
  for (std::size_t at = 0; at < lines.size_bytes; at += sizeof(__m128i)) {
    if (at % line_bytes == 0) __builtin_prefetch(coming + at);
    _mm_stream_si128(reinterpret_cast<__m128i*>(lines.to + at),
                     _mm_loadu_si128(reinterpret_cast<const __m128i*>(lines.from + at)));
  }
}

[[gnu::target("avx2")]] void stream_avx2(Run lines, const std::byte* coming) {
  for (std::size_t at = 0; at < lines.size_bytes; at += line_bytes) {
    __builtin_prefetch(coming + at);
    const auto* source = reinterpret_cast<const __m256i*>(lines.from + at);
    auto* target = reinterpret_cast<__m256i*>(lines.to + at);
    const __m256i low = _mm256_loadu_si256(source);
    const __m256i high = _mm256_loadu_si256(source + 1);
    _mm256_stream_si256(target, low);
    _mm256_stream_si256(target + 1, high);
  }
}

/// The processor's own prefetching starts anew in each page, and only after a walk of the page
/// tables. That is a fifth of a short segment's time, unless it overlaps the previous segment.
/// Always inlined, because g++ removes a call that does nothing but prefetch.
[[gnu::always_inline]] inline void fetch_page_starts(const Run& run) {
  constexpr std::size_t page_bytes = 4_KiB;
  constexpr std::size_t pages = 2;
  constexpr std::size_t lines = 4;
  if (run.from == nullptr) return;
  for (std::size_t page = 0; page < pages; ++page) {
    for (std::size_t line = 0; line < lines; ++line) {
      const std::size_t at = page * page_bytes + line * line_bytes;
      if (at < run.size_bytes) __builtin_prefetch(run.from + at);
    }
  }
}

/// Copies with streaming stores. An ordinary store first reads the line that it overwrites, which
/// is a third of all the traffic. `memcpy` avoids that only for runs far longer than a segment.
class StreamingCopier final : public core::Copier {
 public:
  explicit StreamingCopier(StreamLines stream) : stream_(stream) {}

  Code copy(std::span<const Run> runs, std::uint64_t job_bytes) noexcept override {
    for (std::size_t i = 0; i < runs.size(); ++i) {
      const Run& run = runs[i];
      const Run& next = runs[std::min(i + 1, runs.size() - 1)];
      fetch_page_starts(next);
      if (job_bytes < streamed_job_bytes || run.size_bytes < streamed_run_bytes ||
          run.from == nullptr) {
        copy_plain(run);
      } else {
        copy_streaming(run, next);
      }
    }
    // Streaming stores are not ordered by the lock that the lane takes next.
    _mm_sfence();
    return Code::ok;
  }

 private:
  void copy_streaming(const Run& run, const Run& next) const {
    const std::size_t head = -reinterpret_cast<std::uintptr_t>(run.to) % line_bytes;
    const std::size_t body = (run.size_bytes - head) / line_bytes * line_bytes;
    const std::size_t last = std::min(body, ahead_bytes);
    const std::size_t last_at = head + body - last;
    const bool has_next = next.from != nullptr && next.size_bytes >= last;
    std::memcpy(run.to, run.from, head);
    stream_({run.to + head, run.from + head, body - last}, run.from + head + last);
    stream_({run.to + last_at, run.from + last_at, last}, has_next ? next.from : run.from);
    std::memcpy(run.to + head + body, run.from + head + body, run.size_bytes - head - body);
  }

  StreamLines stream_;
};

/// Copies with ordinary stores, and prefetches the lines of both sides.
class PrefetchingCopier final : public core::Copier {
 public:
  Code copy(std::span<const Run> runs, std::uint64_t /*job_bytes*/) noexcept override {
    for (std::size_t i = 0; i < runs.size(); ++i) {
      const Run& next = runs[std::min(i + 1, runs.size() - 1)];
      if (is_long(runs[i])) {
        copy_long(runs[i], is_long(next) ? next : runs[i]);
      } else {
        copy_plain(runs[i]);
      }
    }
    return Code::ok;
  }

 private:
  static bool is_long(const Run& run) {
    return run.from != nullptr && run.size_bytes >= ahead_bytes + line_bytes;
  }

  static void copy_long(const Run& run, const Run& next) {
    const std::size_t head = -reinterpret_cast<std::uintptr_t>(run.to) % line_bytes;
    const std::size_t body = (run.size_bytes - head - ahead_bytes) / line_bytes * line_bytes;
    const std::size_t end = head + body + ahead_bytes;
    std::memcpy(run.to, run.from, head);
    copy_lines({run.to + head, run.from + head, body},
               {run.to + head + ahead_bytes, run.from + head + ahead_bytes});
    copy_lines({run.to + head + body, run.from + head + body, ahead_bytes}, next);
    std::memcpy(run.to + end, run.from + end, run.size_bytes - end);
  }

  [[gnu::target("avx2")]] static void copy_lines(Run lines, Run coming) {
    for (std::size_t at = 0; at < lines.size_bytes; at += line_bytes) {
      __builtin_prefetch(coming.from + at);
      __builtin_prefetch(coming.to + at);
      const auto* source = reinterpret_cast<const __m256i*>(lines.from + at);
      auto* target = reinterpret_cast<__m256i*>(lines.to + at);
      const __m256i low = _mm256_loadu_si256(source);
      const __m256i high = _mm256_loadu_si256(source + 1);
      _mm256_store_si256(target, low);
      _mm256_store_si256(target + 1, high);
    }
  }
};

/// On these processors one core keeps too few streaming stores in flight to gain from them.
bool streams_slowly() {
  return __builtin_cpu_is("skylake-avx512") || __builtin_cpu_is("cascadelake") ||
         __builtin_cpu_is("cooperlake");
}

#endif

}  // namespace

std::vector<CopyMethod> available_copy_methods() {
  std::vector<CopyMethod> methods{CopyMethod::portable};
#if defined(__x86_64__)
  methods.push_back(CopyMethod::sse2_streaming);
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx2")) {
    methods.push_back(CopyMethod::avx2_streaming);
    methods.insert(streams_slowly() ? methods.end() : methods.end() - 1,
                   CopyMethod::avx2_prefetching);
  }
#endif
  return methods;
}

std::shared_ptr<core::Copier> make_host_copier([[maybe_unused]] CopyMethod method) {
#if defined(__x86_64__)
  if (method == CopyMethod::avx2_streaming) return std::make_shared<StreamingCopier>(stream_avx2);
  if (method == CopyMethod::avx2_prefetching) return std::make_shared<PrefetchingCopier>();
  if (method == CopyMethod::sse2_streaming) return std::make_shared<StreamingCopier>(stream_sse2);
#endif
  return std::make_shared<PortableCopier>();
}

void copy_into_cache(const core::Run& run) {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2")) return (void)PrefetchingCopier().copy({&run, 1}, 0);
#endif
  copy_plain(run);
}

}  // namespace kvactor::backends
