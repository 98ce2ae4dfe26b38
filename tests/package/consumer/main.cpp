// Someone else's program: it knows only the installed package, and saves and loads one block.

#include <array>
#include <chrono>
#include <cstdint>
#include <iostream>
#include <vector>

#include <kvactor/kvactor.hpp>

namespace {

bool succeeded(const kvactor::Status& status) {
  if (!status) std::cerr << kvactor::to_string(status.code()) << ": " << status.message() << '\n';
  return status.ok();
}

}  // namespace

int main() {
  using namespace kvactor::literals;

  auto runtime = kvactor::Runtime::start({.memory = {.size = 64_MiB}});
  if (!succeeded(runtime)) return 1;
  auto cache =
      runtime->open({.model = "tiny", .dtype = "u8", .block_tokens = 4, .parts = {{"kv", 4_KiB}}});
  if (!succeeded(cache)) return 1;

  const auto keys = cache->keys(std::array<std::int32_t, 4>{1, 2, 3, 4});
  std::vector<char> saved(4_KiB, 'k');
  std::vector<char> loaded(4_KiB);
  const auto block = [](std::vector<char>& bytes) {
    return kvactor::Buffers::contiguous(bytes.data(), 1, bytes.size());
  };
  const kvactor::Options patient{.timeout = std::chrono::minutes(1)};
  if (!succeeded(cache->save(keys, block(saved), patient).wait())) return 1;
  if (!succeeded(cache->load(keys, block(loaded), patient).wait())) return 1;

  std::cout << kvactor::version() << '\n';
  return loaded == saved ? 0 : 1;
}
