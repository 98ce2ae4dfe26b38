#include "bench/node/directory_size.hpp"

#include <algorithm>
#include <cstdint>
#include <stdexcept>
#include <vector>

#include "app/engine/random.hpp"
#include "app/process/resources.hpp"
#include "core/index/directory.hpp"

namespace kvactor::bench {
namespace {

constexpr std::uint32_t batch_blocks = 1024;

void store_batch(core::Directory& directory, core::WriteId write) {
  std::vector<core::Item> items(batch_blocks);
  for (std::uint32_t block = 0; block < batch_blocks; ++block) {
    items[block] = {.key = app::numbered_key(write * batch_blocks + block), .block = block};
  }
  std::vector<Code> codes = directory.reserve(write, items);
  directory.confirm(write, items, codes);
  const std::vector<Code> confirmed = codes;
  directory.settle(write, items, confirmed, codes);
  if (std::count(codes.begin(), codes.end(), Code::ok) != batch_blocks) {
    throw std::runtime_error("the directory refused a block");
  }
}

}  // namespace

double worst_directory_bytes_per_block(std::size_t least_blocks, std::size_t most_blocks) {
  const auto before = static_cast<double>(app::resident_bytes());
  core::Directory directory(1);
  double worst = 0;
  std::size_t next_sample = least_blocks;
  for (core::WriteId write = 1; directory.size() < most_blocks; ++write) {
    store_batch(directory, write);
    const std::size_t blocks = directory.size();
    if (blocks < next_sample) continue;
    const double grown = static_cast<double>(app::resident_bytes()) - before;
    worst = std::max(worst, grown / static_cast<double>(blocks));
    // A table is emptiest just after it grows. Steps of 1% come within 1% of that moment.
    next_sample = blocks + blocks / 100;
  }
  return worst;
}

}  // namespace kvactor::bench
