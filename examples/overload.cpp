// What a caller sees when the runtime is at a limit: a refusal, a missed deadline, or a wait.
//
// Callbacks that have yet to run count against the limit on operations. So the example holds up one
// callback and queues more behind it, which keeps the runtime full for as long as it likes.

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <latch>
#include <string_view>
#include <vector>

#include <kvactor/kvactor.hpp>

namespace {

using namespace kvactor::literals;
using namespace std::chrono_literals;
using kvactor::Code;

constexpr std::uint64_t operation_limit = 4;
constexpr std::size_t block_bytes = 4_KiB;

void expect(bool holds, std::string_view problem) {
  if (holds) return;
  std::cerr << "overload: " << problem << '\n';
  std::_Exit(EXIT_FAILURE);
}

void show(std::string_view story, const kvactor::Status& status, Code expected) {
  std::cout << story << ": " << to_string(status.code());
  if (!status.ok()) std::cout << " (" << status.message() << ")";
  std::cout << '\n' << std::flush;
  expect(status.code() == expected, "that is not the expected code");
}

}  // namespace

int main() {
  // Before the runtime, so that they outlive its callbacks.
  std::latch held(1);
  std::latch released(1);

  const auto runtime =
      kvactor::Runtime::start({.memory = {.size = 16_MiB},
                               .timeouts = {.match = 60s, .load = 60s, .save = 60s},
                               .limits = {.queued_operations = operation_limit}});
  expect(runtime.ok(), runtime.message());
  const auto cache = runtime->open(
      {.model = "toy", .dtype = "u8", .block_tokens = 16, .parts = {{"tp0", block_bytes}}});
  expect(cache.ok(), cache.message());

  const std::vector<kvactor::Key> keys{{.high = 1, .low = 1}};
  std::vector<char> saved(block_bytes, 'k');
  std::vector<char> loaded(block_bytes, '-');
  const auto buffers = [](std::vector<char>& block) {
    return kvactor::Buffers::contiguous(block.data(), 1, block_bytes);
  };
  show("a save", cache->save(keys, buffers(saved)).wait(), Code::ok);

  cache->match(keys).then([&](const kvactor::Status& /*result*/) {
    held.count_down();
    released.wait();
  });
  held.wait();
  for (std::uint64_t count = 0; count < operation_limit; ++count) {
    const auto match = cache->match(keys);
    expect(match.wait().ok(), "a match below the limit failed");
    match.then([](const kvactor::Status& /*result*/) {});
  }
  std::cout << "the runtime is now at its limit of " << operation_limit << " operations\n";

  // For work that is cheaper to drop or to recompute than to wait for.
  show("a load that will not wait",
       cache->load(keys, buffers(loaded), {.when_full = kvactor::WhenFull::refuse}).wait(),
       Code::overloaded);

  // Time in the queue counts towards the deadline.
  show("a load that waits 20 ms", cache->load(keys, buffers(loaded), {.timeout = 20ms}).wait(),
       Code::sdk_timeout);

  // The call itself never blocks: it is the operation that waits.
  const kvactor::Load waiting = cache->load(keys, buffers(loaded));
  expect(!waiting.ready(), "a load ran past the limit");
  released.count_down();
  show("a load that waits until there is room", waiting.wait(), Code::ok);
  expect(loaded == saved, "the load gave wrong bytes");
}
