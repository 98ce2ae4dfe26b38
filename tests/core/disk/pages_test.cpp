#include "core/disk/io/pages.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

#include <malloc.h>

#include "kvactor/units.hpp"
#include "tests/support/catch.hpp"

namespace kvactor::test {
namespace {

using core::disk::Pages;

TEST_CASE("pages are whole, aligned and zero") {
  const std::size_t size_bytes = GENERATE(0U, 1U, 4096U, 4097U, 1U << 20U);
  const Pages pages(size_bytes);
  CHECK(pages.bytes().size() == core::round_up(size_bytes, core::page_bytes));
  CHECK(reinterpret_cast<std::uintptr_t>(pages.bytes().data()) % core::page_bytes == 0);
  CHECK(std::ranges::count(pages.bytes(), std::byte{0}) == std::ssize(pages.bytes()));
}

TEST_CASE("pages that come and go among lasting objects do not grow the heap") {
  constexpr std::size_t rounds = 1000;
  std::vector<std::vector<char>> lasting;
  lasting.reserve(rounds);
  std::array<Pages, 8> passing;
  const std::size_t before = mallinfo2().arena;
  for (std::size_t round = 0; round < rounds; ++round) {
    passing.at(round % passing.size()) = Pages(64_KiB);
    lasting.emplace_back(24 + round % 512);
  }
  CHECK(mallinfo2().arena < before + 2_MiB);
}

}  // namespace
}  // namespace kvactor::test
