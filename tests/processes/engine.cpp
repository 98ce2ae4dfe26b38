#include "tests/processes/engine.hpp"

#include <cstring>
#include <random>

#include <unistd.h>

namespace kvactor::test {
namespace {

void add_to_tally(Tally& tally, const Answer& loaded) {
  for (const Code code : loaded.blocks) {
    if (code == Code::ok) {
      ++tally.right_blocks;
    } else if (code != Code::miss && code != Code::unreachable && code != Code::sdk_timeout) {
      tally.surprise = code;
    }
  }
  tally.right_blocks -= loaded.wrong_blocks;
  tally.wrong_blocks += loaded.wrong_blocks;
}

}  // namespace

Text text_of(const std::string& words) {
  Text text{};
  words.copy(text.data(), text.size() - 1);
  return text;
}

Answer answer_of(const Status& status, const Report& report) {
  Answer answer{.code = status.code(), .message = text_of(status.message())};
  answer.blocks.fill(status.code());
  std::ranges::copy(report.codes, answer.blocks.begin());
  return answer;
}

Answer answer_of(const Operation<Report>& operation) {
  const Result<Report> result = operation.wait();
  return answer_of(result, *result);
}

Answer keep_session(Engine& engine, const Operation<WriteSession>& operation) {
  const Result<WriteSession> result = operation.wait();
  engine.session = *result;
  return answer_of(result, result->report());
}

std::vector<Key> keys_of(Chain blocks) {
  return chain(blocks.number, chain_blocks);
}

Options options_for(Parts parts) {
  if (parts == Parts::both) return {};
  return {.parts = {parts == Parts::tp0 ? "tp0" : "tp1"}};
}

Blocks bytes_of(Chain chain, Parts parts) {
  Blocks whole(keys_of(chain), 2 * part_bytes, chain.version);
  if (parts == Parts::both) return whole;
  Blocks half(chain_blocks, part_bytes);
  for (std::size_t i = 0; i < chain_blocks; ++i) {
    std::memcpy(half[i].data(), &whole[i][parts == Parts::tp0 ? 0 : part_bytes], part_bytes);
  }
  return half;
}

Answer load_and_compare(const Cache& cache, Chain chain, Parts parts, Blocks& expected) {
  const std::size_t block_bytes = expected[0].size();
  Blocks loaded(chain_blocks, block_bytes);
  Answer answer = answer_of(cache.load(keys_of(chain), loaded, options_for(parts)));
  for (std::size_t i = 0; i < chain_blocks; ++i) {
    const bool differs = std::memcmp(loaded[i].data(), expected[i].data(), block_bytes) != 0;
    if (answer.blocks[i] == Code::ok && differs) ++answer.wrong_blocks;
  }
  return answer;
}

/// The bytes are made beforehand, so that the time goes to the runtime's copies.
void make_traffic(Engine& engine, const Cache& cache, Traffic traffic) {
  std::vector<Blocks> bytes;
  bytes.reserve(traffic.chains);
  for (std::uint64_t number = 0; number < traffic.chains; ++number) {
    bytes.push_back(bytes_of({number}));
  }
  for (std::mt19937_64 random(static_cast<std::uint64_t>(getpid()));;) {
    const Chain saved{random() % traffic.chains};
    const Chain wanted{random() % traffic.chains};
    std::optional<Answer> loaded;
    if (traffic.saves) (void)cache.save(keys_of(saved), bytes[saved.number]).wait();
    if (traffic.loads) loaded = load_and_compare(cache, wanted, Parts::both, bytes[wanted.number]);
    const std::lock_guard lock(engine.mutex);
    ++engine.tally.rounds;
    if (loaded) add_to_tally(engine.tally, *loaded);
  }
}

Status start_engine(Engine& engine, const Config& config) {
  Result<Runtime> runtime = Runtime::start(config);
  if (!runtime) return runtime.status();
  engine.runtime = std::move(*runtime);
  const auto cache = engine.runtime.open(spec_of({{"tp0", part_bytes}, {"tp1", part_bytes}}));
  engine.cache = *cache;
  return cache.status();
}

}  // namespace kvactor::test
