#include "core/transfer/plan.hpp"

#include <algorithm>
#include <utility>

#include "core/assert.hpp"

namespace kvactor::core {

/// One provider, and the blocks that it has been assigned.
class TransferPlan::Step final : public Assignment {
 public:
  Step(TransferPlan& plan, std::size_t its_place, std::vector<Item> items)
      : place(its_place), plan_(plan), items_(std::move(items)) {
    for (const Item& item : items_) plan_.block_of(item) = {0, this};
    for (const Item& item : items_) ++plan_.block_of(item).open_parts;
  }
  Step(const Step&) = delete;
  Step& operator=(const Step&) = delete;
  ~Step() override { provider = nullptr; }

  [[nodiscard]] const std::vector<Item>& items() const override { return items_; }

  void offer(Piece piece) override {
    KVACTOR_ASSERT(is_started && !is_done && !piece.grant.items.empty());
    plan_.pieces_.emplace(++plan_.last_offered_, InFlight{this, std::move(piece)});
  }

  void settle(std::span<const Item> settled, std::span<const Code> codes) override {
    plan_.tally_.record(settled, codes);
    std::uint64_t hits = 0;
    for (const Item& item : settled) {
      KVACTOR_ASSERT(is_open(item));
      Block& block = plan_.block_of(item);
      const bool is_whole = --block.open_parts == 0;
      if (!is_whole || !plan_.counts_hits_ || plan_.tally_.codes()[item.block] != Code::ok) {
        continue;
      }
      hits += block.counts_only_there ? 0 : 1;
      if (block.second_counter != nullptr) block.second_counter->add(1);
    }
    Counter* counter = hits == 0 ? nullptr : provider->hits();
    if (counter != nullptr) counter->add(hits);
  }

  void also_count(std::span<const Item> counted, Counter& counter) override {
    for (const Item& item : counted) plan_.block_of(item).second_counter = &counter;
  }

  void count_as(std::span<const Item> counted, Counter& counter) override {
    also_count(counted, counter);
    for (const Item& item : counted) plan_.block_of(item).counts_only_there = true;
  }

  void keep_only(std::span<const Item> kept) override {
    std::vector<Item> others;
    for (const Item& item : items_) {
      while (!kept.empty() && kept.front().block < item.block) kept = kept.subspan(1);
      const bool is_kept = !kept.empty() && kept.front().block == item.block;
      if (!is_kept && is_open(item)) others.push_back(item);
    }
    plan_.assign(place + 1, std::move(others));
  }

  void done() override {
    KVACTOR_ASSERT(std::ranges::none_of(
        plan_.pieces_, [this](const auto& each) { return each.second.step == this; }));
    is_done = true;
    keep_only({});
  }

  void fail(Code code) override {
    if (plan_.failure_ == Code::ok) plan_.failure_ = code;
  }

  const std::size_t place;
  std::unique_ptr<Provider> provider;
  bool is_started = false;
  bool is_done = false;

 private:
  [[nodiscard]] bool is_open(const Item& item) const {
    const Block& block = plan_.block_of(item);
    return block.owner == this && block.open_parts != 0;
  }

  TransferPlan& plan_;
  const std::vector<Item> items_;
};

TransferPlan::TransferPlan(const Selection& selection, Providers providers,
                           std::optional<std::uint64_t> prefetch_bytes)
    : selection_(selection),
      providers_(std::move(providers)),
      prefetch_bytes_(prefetch_bytes),
      counts_hits_(!prefetch_bytes),
      tally_(selection.blocks()) {}

TransferPlan::~TransferPlan() = default;

std::optional<Code> TransferPlan::advance(Code interruption) {
  const auto lacks_provider = [](const Step& step) { return !step.provider; };
  for (;;) {
    if (failure_ != Code::ok) return interruption != Code::ok ? interruption : failure_;
    steps_.remove_if([](const Step& step) { return step.is_done; });
    if (steps_.empty() && !next_batch()) return Code::ok;
    if (interruption != Code::ok) return interruption;

    if (const auto step = std::ranges::find_if(steps_, lacks_provider); step != steps_.end()) {
      make_provider(*step);
    } else if (!std::exchange(steps_.front().is_started, true)) {
      steps_.front().provider->start();
    } else if (prefetch_bytes_ && !pieces_.empty()) {
      copied(pieces_.begin()->first);
    } else {
      return std::nullopt;
    }
  }
}

bool TransferPlan::next_batch() {
  while (steps_.empty()) {
    first_block_ += std::exchange(blocks_, {}).size();
    if (first_block_ == selection_.blocks()) return false;
    Batch batch = selection_.batch(first_block_);
    if (prefetch_bytes_) keep_what_fits(batch.items);
    blocks_.resize(batch.end_block - first_block_);
    // If `assign` runs out of memory, `stop` must still find these blocks open.
    for (const Item& item : batch.items) block_of(item).open_parts = 1;
    assign(0, std::move(batch.items));
  }
  return true;
}

void TransferPlan::keep_what_fits(std::vector<Item>& items) {
  const std::vector<Part>& parts = selection_.shape().spec().parts;
  std::uint64_t& room_bytes = *prefetch_bytes_;
  std::size_t kept = 0;
  while (kept < items.size() && room_bytes != 0) {
    for (const std::size_t end = block_end(items, kept); kept < end; ++kept) {
      room_bytes -= std::min(room_bytes, parts[items[kept].part].size_bytes);
    }
  }
  for (const Item& item : std::span(items).subspan(kept)) tally_.record(item.block, Code::no_space);
  items.resize(kept);
}

void TransferPlan::assign(std::size_t place, std::vector<Item> items) {
  if (items.empty()) return;
  if (place < providers_.count) {
    const auto is_later = [place](const Step& step) { return step.place > place; };
    steps_.emplace(std::ranges::find_if(steps_, is_later), *this, place, std::move(items));
    return;
  }
  for (const Item& item : items) {
    tally_.record(item.block, Code::miss);
    block_of(item) = {};
  }
}

void TransferPlan::make_provider(Step& step) {
  step.provider = providers_.make(step.place, step);
  if (!step.provider) step.done();
}

std::optional<TransferPlan::Copy> TransferPlan::take_copy() {
  const auto next = pieces_.upper_bound(last_taken_);
  if (next == pieces_.end()) return std::nullopt;
  last_taken_ = next->first;
  return Copy{last_taken_, &next->second.piece};
}

std::optional<TransferPlan::CopyId> TransferPlan::last_copy() const {
  const bool is_last_batch = first_block_ + blocks_.size() == selection_.blocks();
  if (!is_last_batch || steps_.size() != 1 || pieces_.size() != 1) return std::nullopt;
  const auto& [id, only] = *pieces_.begin();
  return only.piece.is_last ? std::optional(id) : std::nullopt;
}

void TransferPlan::copied(CopyId id) {
  InFlight ended = std::move(pieces_.extract(id).mapped());
  ended.step->provider->copied(std::move(ended.piece));
}

void TransferPlan::stop(Code code) {
  for (std::size_t i = 0; i < blocks_.size(); ++i) {
    if (blocks_[i].open_parts != 0) tally_.record(first_block_ + i, code);
  }
  tally_.fail_from(first_block_ + blocks_.size(), selection_, code);
  pieces_.clear();
  steps_.clear();
}

}  // namespace kvactor::core
