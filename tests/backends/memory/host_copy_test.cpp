#include "backends/memory/host_copy.hpp"

#include <algorithm>
#include <cstring>
#include <random>

#include "kvactor/units.hpp"
#include "tests/support/bytes.hpp"
#include "tests/support/catch.hpp"

namespace kvactor::test {
namespace {

using backends::CopyMethod;
using Bytes = std::vector<std::byte>;

constexpr std::byte guard{0xEE};
constexpr std::size_t line_bytes = 64;

Bytes random_bytes(std::size_t size_bytes) {
  std::mt19937_64 random(size_bytes);
  Bytes bytes(size_bytes);
  std::ranges::generate(bytes, [&] { return static_cast<std::byte>(random()); });
  return bytes;
}

/// Whether the copier does what `memcpy` and `memset` would to `target`, and nothing else.
bool copies_exactly(core::Copier& copier, Bytes& target, std::span<const core::Run> runs,
                    std::uint64_t job_bytes) {
  set_all(target, guard);
  Bytes expected = target;
  for (const core::Run& run : runs) {
    std::byte* to = expected.data() + (run.to - target.data());
    if (run.from == nullptr) {
      std::memset(to, 0, run.size_bytes);
    } else {
      std::memcpy(to, run.from, run.size_bytes);
    }
  }
  return copier.copy(runs, job_bytes) == Code::ok &&
         std::memcmp(target.data(), expected.data(), target.size()) == 0;
}

TEST_CASE("every copy method copies a run and nothing beside it, at any alignment") {
  const CopyMethod method = GENERATE(from_range(backends::available_copy_methods()));
  const std::uint64_t job_bytes = GENERATE(4_KiB, 1_GiB);
  const auto copier = backends::make_host_copier(method);
  for (const std::size_t size :
       {0, 1, 63, 64, 65, 511, 512, 513, 575, 1031, 2111, 2112, 2175, 4095, 4096, 4161}) {
    Bytes target(size + 3 * line_bytes);
    for (std::size_t from = 0; from < line_bytes; ++from) {
      // It ends where the run does, so that AddressSanitizer sees a read past the end.
      const Bytes source = random_bytes(from + size);
      std::size_t wrong = 0;
      for (std::size_t to = line_bytes; to < 2 * line_bytes; ++to) {
        const core::Run run{target.data() + to, source.data() + from, size};
        wrong += copies_exactly(*copier, target, {&run, 1}, job_bytes) ? 0 : 1;
      }
      CAPTURE(method, job_bytes, size, from);
      REQUIRE(wrong == 0);
    }
  }
}

TEST_CASE("every copy method handles a chunk of long runs, short runs and zeros") {
  const CopyMethod method = GENERATE(from_range(backends::available_copy_methods()));
  const auto copier = backends::make_host_copier(method);
  const Bytes source = random_bytes(1_MiB);
  Bytes target(source.size());
  std::mt19937_64 random(5);
  for (int chunk = 0; chunk < 20; ++chunk) {
    std::vector<core::Run> runs;
    for (std::size_t at = random() % line_bytes; at < target.size();) {
      const std::size_t size = std::min(random() % (2U << random() % 19), target.size() - at);
      const std::byte* from = source.data() + random() % (source.size() - size + 1);
      runs.push_back({target.data() + at, random() % 4 == 0 ? nullptr : from, size});
      at += size + random() % 3;
    }
    std::ranges::shuffle(runs, random);
    CAPTURE(method, chunk);
    REQUIRE(copies_exactly(*copier, target, runs, 1_GiB));
  }
  CHECK(copies_exactly(*copier, target, {}, 1_GiB));
}

}  // namespace
}  // namespace kvactor::test
