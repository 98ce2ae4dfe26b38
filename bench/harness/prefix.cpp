#include "bench/harness/prefix.hpp"

#include <stdexcept>

#include <fmt/format.h>

#include "app/engine/checked.hpp"
#include "app/output/samples.hpp"
#include "bench/harness/setup.hpp"

namespace kvactor::bench {
namespace {

template <class Call>
Prefix::Timing timed(std::string_view what, Call call) {
  const app::Stopwatch watch;
  const auto operation = call();
  const double submission_seconds = watch.seconds();
  const auto report = operation.wait();
  const double seconds = watch.seconds();
  app::require_every_block(report, what);
  return {seconds, submission_seconds};
}

}  // namespace

Cache Prefix::open(const Runtime& runtime) const {
  return open_cache(runtime, shape_.model, shape_.block_bytes(), shape_.layers);
}

void Prefix::prefill() {
  keys_ = numbered_chain(chains_++, blocks_);
  pages_ = app::shuffled_pages(blocks_, random_);
  for (std::size_t block = 0; block < blocks_; ++block) engine_.fill(pages_[block], keys_[block]);
}

void Prefix::shuffle_keys() {
  const std::vector<Key> before = std::exchange(keys_, {});
  for (const std::size_t block : app::shuffled_pages(blocks_, random_))
    keys_.push_back(before[block]);
}

Prefix::Timing Prefix::save(const Cache& cache) {
  return timed("a save", [&] {
    return cache.save(keys_, engine_.layout().select(pages_), app::long_timeout());
  });
}

Prefix::Timing Prefix::load(const Cache& cache) {
  take_poisoned_pages();
  const Timing timing = timed("a load", [&] {
    return cache.load(keys_, engine_.layout().select(pages_), app::long_timeout());
  });
  check_pages();
  return timing;
}

double Prefix::load_by(const std::function<void()>& baseline) {
  take_poisoned_pages();
  const app::Stopwatch watch;
  baseline();
  const double seconds = watch.seconds();
  check_pages();
  return seconds;
}

void Prefix::take_poisoned_pages() {
  pages_ = app::shuffled_pages(blocks_, random_);
  for (const std::size_t page : pages_) engine_.poison(page);
}

void Prefix::check_pages() const {
  for (std::size_t block = 0; block < blocks_; ++block) {
    if (!engine_.holds(pages_[block], keys_[block])) {
      throw std::runtime_error(fmt::format("block {} was loaded with wrong bytes", block));
    }
  }
}

}  // namespace kvactor::bench
