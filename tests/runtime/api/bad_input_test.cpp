#include <sys/mman.h>

#include "core/model/limits.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/world.hpp"

namespace kvactor::test {
namespace {

using enum Code;

template <class T>
void check_refused(const Result<T>& result, Code code, const std::string& cause) {
  CHECK(result.code() == code);
  CHECK_THAT(result.message(), says(cause));
}

template <class T>
void check_refused(const Operation<T>& operation, Code code, const std::string& cause) {
  CHECK(operation.ready());
  check_refused(operation.wait(), code, cause);
}

TEST_CASE("bad buffers are refused by name, and nothing is touched or stored") {
  const bool is_load = GENERATE(false, true);
  World world;
  const Cache cache = world.open(spec_of(64));
  const auto keys = chain(1, 2);
  if (is_load) REQUIRE(put(cache, keys).ok());
  Blocks memory(4, 64);
  std::byte* const data = memory.all().data();

  const auto refused = [&](Buffers buffers, Code code, const std::string& cause) {
    const Operation<Report> operation =
        is_load ? cache.load(keys, std::move(buffers)) : cache.save(keys, std::move(buffers));
    check_refused(operation, code, cause);
    CHECK(operation.wait()->codes == Codes(2, code));
  };
  const auto second = [&](std::initializer_list<Segment> segments) {
    return Buffers().add_block({{data, 64}}).add_block(segments);
  };
  refused(second({{data + 64, 32}, {nullptr, 32}}), invalid_address, "block 1: segment 1 is null");
  refused(Buffers::contiguous(nullptr, 2, 64), invalid_address, "block 0: segment 0 is null");
  refused(second({{data + 64, 63}}), invalid_buffers, "too short: 63 bytes, for a block of 64");
  refused(second({{data + 64, 65}}), invalid_buffers, "too long");
  refused(second({}), invalid_buffers, "too short");
  refused(second({Segment::skip(SIZE_MAX), Segment::skip(65)}), invalid_buffers, "too long");
  refused(second({{data, SIZE_MAX}}), invalid_address, "past the end of memory");
  // Which it is depends on whether this build has CUDA, and this host a GPU.
  const auto on_gpu = cache.save(keys, second({{data + 64, 64, Device::gpu(0)}})).wait();
  CHECK((on_gpu.code() == unsupported_memory_type || on_gpu.code() == invalid_address));
  CHECK_THAT(on_gpu.message(), says(on_gpu.code() == invalid_address ? "GPU" : "CUDA"));
  refused(Buffers::contiguous(data, 3, 64), invalid_argument, "2 keys but buffers for 3");

  // To the processor, GPU memory looks like this.
  void* forbidden = mmap(nullptr, 128, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (on_gpu.code() == unsupported_memory_type) {
    refused(Buffers::contiguous(forbidden, 2, 64), invalid_address, "cannot read it");
  }
  munmap(forbidden, 128);

  const PagedLayout pages({{data, 64, 64}}, 4);
  refused(pages.select({0, 4}), invalid_buffers, "id 4 is not one of the layout's 4 pages");
  refused(pages.select({0, -1}), invalid_buffers, "id -1");
  refused(pages.select({0}), invalid_argument, "2 keys but buffers for 1");
  refused(pages.select({0}).add_block({{data, 64}}), invalid_buffers, "cannot be added");
  refused(PagedLayout().select({0, 1}), invalid_buffers, "layout is empty");
  refused(PagedLayout({{data, 32, 64}}, 4).select({0, 1}), invalid_buffers, "overlap");
  refused(PagedLayout({{data, 64, 32}}, 4).select({0, 1}), invalid_buffers, "too short");
  refused(PagedLayout({{nullptr, 64, 64}}, 4).select({0, 1}), invalid_address, "null");
  refused(PagedLayout({{data, 64, 64}}, SIZE_MAX).select({0, 1}), invalid_address, "past the end");
  if (is_load) refused(pages.select({2, 2}), invalid_buffers, "both be loaded into page 2");

  CHECK(all_are(memory.all(), untouched));
  CHECK(world.parts_in_pool() == (is_load ? 2 : 0));
  CHECK(world.leaks().empty());
}

TEST_CASE("bad keys and options are refused by name") {
  World world;
  const Cache cache = world.open(spec_of({{"tp0", 32}, {"tp1", 32}}));
  const auto keys = chain(1, 3);
  const std::vector twice{keys[0], keys[1], keys[0]};
  Blocks blocks(3, 64);
  const Code bad = invalid_argument;

  check_refused(cache.save(twice, blocks), bad, "duplicate key: blocks 0 and 2");
  check_refused<Report>(cache.load(twice, blocks), bad, "duplicate key");
  check_refused(cache.begin_write(twice, 1s), bad, "duplicate key");
  check_refused(cache.match(keys, Query::sliding_window(0)), bad, "at least one block");
  check_refused(cache.match(keys, {.timeout = -1ns}), bad, "negative");
  check_refused(cache.match(keys, {.skip = Mask::first(4)}), bad, "mask does not fit the 3 keys");
  check_refused(cache.remove(keys, {.skip = std::vector{true}}), bad, "mask");
  check_refused(cache.inspect(keys, {.parts = {"tp2"}}), bad, "no part or group named 'tp2'");
  check_refused(cache.match(keys, {.groups = {"tp0"}}), bad, "3 keys but 1 group names");
  check_refused(cache.match(keys, {.groups = {"tp0", "x", "tp1"}}), bad, "named 'x'");
  check_refused(cache.match(keys, {.trace_id = std::string(4097, 'x')}), bad, "trace id");
  check_refused(cache.begin_write(keys, 0s), bad, "expiry");
  check_refused(cache.reset({.parts = {"tp0"}}), bad, "every block");
  check_refused(cache.write({}, blocks), bad, "never begun");
  check_refused(cache.finish_write({}), bad, "never begun");

  const WriteSession session = *cache.begin_write(keys, 1s, {.parts = {"tp0"}}).wait();
  Blocks halves(keys, 32);
  check_refused(cache.write(session, halves, {.parts = {"tp1"}}), bad, "not begun for part 'tp1'");
  check_refused(cache.write(session, halves, {.groups = {"tp0", "tp0", "tp0"}}), bad,
                "begin_write");
  check_refused(world.open(spec_of(32)).write(session, halves), bad, "another cache");
  check_refused(cache.finish_write(session, {.skip = Mask::first(4)}), bad, "mask");
  check_refused(cache.finish_write(session, {.parts = {"tp0"}}), bad, "whole session");

  // None of that has harmed the session.
  CHECK(cache.write(session, halves).wait().ok());
  CHECK(cache.finish_write(session).wait()->codes == Codes(3, ok));
}

TEST_CASE("a call past a limit is refused with the limit's number") {
  World world;
  const Cache cache = world.open(spec_of(32));
  auto keys = chain(1, core::max_keys + 1);
  check_refused(cache.match(keys), invalid_argument, "1048577 keys is past the limit of 1048576");
  keys.pop_back();
  CHECK(cache.match(keys).wait().ok());

  std::byte data{};
  const PagedLayout pages(std::vector<Region>(32, {&data, 0, 1}), 1);
  check_refused(cache.save(keys, pages.select(std::vector<int>(keys.size()))), invalid_argument,
                "segments is past the limit of 16777216");

  const Cache wide = world.open(spec_of({{"a", 1}, {"b", 1}, {"c", 1}, {"d", 1}, {"e", 1}}));
  check_refused(wide.begin_write(keys, 1s), invalid_argument, "limit of 4194304");

  for (std::size_t size = 1; size <= core::max_caches - 2; ++size) world.open(spec_of(100 + size));
  check_refused(world.runtime().open(spec_of(1)), invalid_argument,
                "caches is past the limit of 4096");
  CHECK(world.runtime().open(spec_of(32)).ok());
}

TEST_CASE("a bad spec is refused by name") {
  World world({.pool_bytes = 1_MiB});
  const auto refused = [&](const CacheSpec& spec, const std::string& cause) {
    check_refused(world.runtime().open(spec), invalid_argument, cause);
  };
  refused({}, "model");
  refused({.model = "toy"}, "dtype");
  refused({.model = "toy", .dtype = "bf16"}, "block_tokens");
  refused(spec_of(std::vector<Part>()), "at least one part");
  refused(spec_of(0), "part 'tp0' has no bytes");
  refused(spec_of(1_GiB + 1), "limit of 1073741824");
  refused(spec_of(100, 3), "not 3 equal layers");
  refused(spec_of(100, 0), "not 0 equal layers");
  refused(spec_of({{"", 1}, {"b", 1}}), "needs a name");
  refused(spec_of({{"a", 1}, {"a", 1}}), "named 'a'");
  refused(spec_of(std::vector<Part>(1025, {"a", 1})), "parts is past the limit of 1024");
  refused(spec_of({{"a", 1}}, {{"a", {"a"}}}), "named 'a'");
  refused(spec_of({{"a", 1}}, {{"g", {"b"}}}), "'b', which is not a part");
  refused(spec_of({{"a", 1}}, {{"g", {"a"}}, {"h", {"g"}}}), "'g', which is not a part");
  refused(spec_of({{"a", 1}}, {{"g", {}}}), "has no parts");
  refused(spec_of({{"a", 1}}, {{"g", {"a", "a"}}}), "twice");
  check_refused(world.runtime().open(spec_of(2_MiB)), no_space,
                "pool of 1048576 bytes (memory.size) is too small for a block of 2097152");
}

}  // namespace
}  // namespace kvactor::test
