#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "core/copy/copy_plan.hpp"
#include "tests/support/catch.hpp"

namespace kvactor::test {

inline core::Selection selection_of(std::vector<Part> parts, std::size_t blocks,
                                    const Options& options = {}) {
  auto shape = core::Shape::from(
      {.model = "toy", .dtype = "bf16", .block_tokens = 4, .parts = std::move(parts)});
  REQUIRE(shape.ok());
  auto selection = core::Selection::from(std::make_shared<const core::Shape>(*std::move(shape)),
                                         std::vector<Key>(blocks), options);
  REQUIRE(selection.ok());
  return *std::move(selection);
}

inline core::CopyPlan plan_of(core::Direction direction, const core::Selection& selection,
                              Buffers buffers, core::Grant grant) {
  auto map = core::BufferMap::from(std::move(buffers), selection, direction);
  INFO(map.message());
  REQUIRE(map.ok());
  return {direction, selection, std::make_shared<const core::BufferMap>(*std::move(map)),
          std::move(grant)};
}

/// So many chunks, which for a load are a layer each. No memory is behind them.
inline core::CopyPlan plan_of_chunks(std::uint32_t chunks,
                                     core::Direction direction = core::Direction::load) {
  const std::uint64_t size_bytes = chunks * core::CopyPlan::chunk_bytes;
  core::Grant grant;
  grant.items.emplace_back();
  return plan_of(direction, selection_of({{"tp0", size_bytes, chunks}}, 1),
                 Buffers().add_block({Segment::skip(size_bytes)}), std::move(grant));
}

}  // namespace kvactor::test
