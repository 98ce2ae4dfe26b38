// From real files to a GPU, on real threads. These cases run on the stand-ins and on real GPUs,
// where they pass through the pool, and say so, if the host has no cuFile.

#include <deque>

#include <dlfcn.h>

#include "cuda/cufile_api.hpp"
#include "tests/cuda/disk_folder.hpp"

namespace kvactor::test {
namespace {

struct Restarted {
  Restarted(const CacheSpec& spec, std::span<const Key> keys) : folder(spec, keys) {}

  Cache start(const CacheSpec& spec, Backends backends) {
    Result<Runtime> started = Runtime::start(folder.config(std::move(backends)));
    REQUIRE(started.ok());
    runtime = std::move(*started);
    return *runtime.open(spec);
  }

  void check_path() const {
    if (dlopen(cuda::cufile::library_name, RTLD_NOW | RTLD_LOCAL) == nullptr) {
      WARN("this host has no cuFile");
    } else {
      CHECK(runtime.statistics().disk.gds_read_bytes != 0);
    }
  }

  GpuCase gpu_case;
  DiskFolder folder;
  Runtime runtime;
};

TEST_CASE("blocks on disk arrive in their pages through GDS, and nothing else is written") {
  const char* backend = GENERATE("GDS", "GDS_MT");
  // Pages for the scatter kernel, and for the copy engines. No part ends on a page of the file.
  const std::size_t page_bytes = GENERATE(1500, 50'001);
  constexpr std::uint32_t layers = 3;
  constexpr std::size_t guard_bytes = 7;
  const CacheSpec spec =
      spec_of({{"k", layers * page_bytes, layers}, {"v", layers * page_bytes, layers}});
  const auto keys = chain(1, 40);
  Restarted rig(spec, keys);
  const Cache cache = rig.start(spec, Backends::none().add(backend, {{"buffer_size", "1MiB"}}));

  const std::size_t pages = keys.size() * 2 * layers;
  const std::size_t stride_bytes = page_bytes + guard_bytes;
  const GpuMemory memory(pages * stride_bytes + guard_bytes);
  Bytes expected = memory.read();
  Blocks saved(keys, block_bytes_of(cache));
  Buffers buffers;
  std::vector<Segment> segments;
  for (std::size_t page = 0; page < pages; ++page) {
    const std::size_t offset = (pages - 1 - page) * stride_bytes + guard_bytes;
    if (page % 11 == 5) {
      segments.push_back(Segment::skip(page_bytes));
    } else {
      segments.push_back({memory.data() + offset, page_bytes, memory.device()});
      std::ranges::copy(saved.all().subspan(page * page_bytes, page_bytes), &expected[offset]);
    }
    if (segments.size() == 2 * layers) buffers.add_block(std::exchange(segments, {}));
  }

  REQUIRE(cache.load(keys, buffers).wait().code() == Code::ok);
  CHECK(same_bytes(memory.read(), expected));
  CHECK(rig.runtime.statistics().hits.disk == keys.size());
  rig.check_path();
}

TEST_CASE("loads at the same time share GDS staging, and a damaged block fails in each") {
  constexpr std::size_t block_bytes = 200'000;
  constexpr std::size_t damaged = 17;
  const auto keys = chain(1, 32);
  Restarted rig(spec_of(block_bytes), keys);
  rig.folder.damage(keys[damaged], block_bytes - 1);
  const Cache cache =
      rig.start(spec_of(block_bytes), Backends::none().add("GDS_MT", {{"buffer_size", "1MiB"}}));
  Blocks expected(keys, block_bytes);
  set_all(expected[damaged], untouched);

  std::deque<GpuBlocks> targets;
  std::vector<Load> loads;
  while (targets.size() < 6) targets.emplace_back(keys.size(), block_bytes);
  loads.reserve(targets.size());
  for (const GpuBlocks& target : targets) loads.push_back(cache.load(keys, target));
  for (const Load& load : loads) {
    const Result<Report> report = load.wait();
    CHECK(report->count(Code::ok) == keys.size() - 1);
    CHECK(report->codes[damaged] != Code::ok);
  }
  for (const GpuBlocks& target : targets) CHECK(same_bytes(target.read(), expected.all()));
  rig.check_path();
}

}  // namespace
}  // namespace kvactor::test
