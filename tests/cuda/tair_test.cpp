// Tair's iovs in GPU memory, on real threads.

#include "app/process/scratch_folder.hpp"
#include "tair/client/transfers.hpp"
#include "tair/meta/meta.hpp"
#include "tests/cuda/threaded.hpp"
#include "tests/tair/manager/registration.hpp"

namespace kvactor::test {
namespace {

using core::Direction;
using kv_cache_manager::MemoryType;

TEST_CASE("iovs on any GPU and on the CPU go to both of Tair's storages, and come back") {
  // For the scatter kernel, and for more than one chunk of the copy engines.
  const std::size_t half_bytes = GENERATE(as<std::size_t>(), 3000, 3_MiB);
  const bool is_file = GENERATE(false, true);
  const GpuCase gpu_case;
  const app::ScratchFolder scratch(std::filesystem::temp_directory_path());
  config::Settings settings;
  settings.memory.size_bytes = is_file ? 0 : 64_MiB;
  const auto link = *tair::ManagerLink::start(
      settings, is_file ? *tair::FileFolder::open(scratch.path(), 1_GiB) : nullptr);
  const tair::CallContext context = link->make_context({}, 2min);
  const auto meta = tair::Meta::register_instance(
      link, registration_of("gpu", 2 * static_cast<std::int64_t>(half_bytes)), context);
  const std::vector<std::int64_t> ids{1};
  const auto write = meta->start_write(context, {ids, {}}, {}, 1000);
  REQUIRE(write.ok());
  tair::Transfers transfers(
      {{"kvactor", tair::make_cache_storage(link)}, {"files", tair::make_file_storage(link)}},
      2 * half_bytes, {.save_timeout = 2min, .load_timeout = 2min});
  const auto move = [&](Direction direction, kv_cache_manager::Iov first,
                        kv_cache_manager::Iov second) {
    return tair::transfer_code(
        transfers.run(direction, {write->locations[0].specs[0].uri}, {{{first, second}}}),
        direction);
  };

  const auto keys = chain(1, 1);
  const GpuBlocks source(keys, half_bytes, visible_gpus() - 1);
  Bytes on_cpu(half_bytes, std::byte{7});
  REQUIRE(move(Direction::save, {MemoryType::GPU, source.data(), half_bytes},
               {MemoryType::CPU, on_cpu.data(), half_bytes}) == kv_cache_manager::ER_OK);

  const GpuBlocks first(1, half_bytes);
  const GpuBlocks second(1, half_bytes);
  REQUIRE(move(Direction::load, {MemoryType::GPU, first.data(), half_bytes},
               {MemoryType::GPU, second.data(), half_bytes}) == kv_cache_manager::ER_OK);
  CHECK(first.holds(keys));
  CHECK(same_bytes(second.read(), on_cpu));

  CHECK(move(Direction::load, {MemoryType::GPU, on_cpu.data(), half_bytes}, {}) ==
        kv_cache_manager::ER_SDKREAD_ERROR);
  CHECK(all_are(on_cpu, std::byte{7}));
}

}  // namespace
}  // namespace kvactor::test
