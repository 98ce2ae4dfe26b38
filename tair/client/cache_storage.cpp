#include <map>
#include <tuple>

#include <absl/container/flat_hash_map.h>

#include "core/model/refusal.hpp"
#include "tair/client/storage.hpp"

namespace kvactor::tair {
namespace {

using core::Direction;

/// Blocks of one instance, part and epoch, which one native load or save can take.
struct Batch {
  Key instance;
  std::string_view part;
  std::uint64_t epoch = 0;
  std::vector<Key> keys{};
  std::vector<BlockIo> ios{};

  void add(Key key, const BlockIo& io) {
    keys.push_back(key);
    ios.push_back(io);
  }
};

/// A native call takes a key once, so a URI that is repeated goes into another batch.
std::vector<Batch> batches_of(std::span<const BlockIo> ios) {
  std::vector<Batch> batches;
  std::map<std::tuple<Key, std::string_view, std::uint64_t, std::size_t>, std::size_t> places;
  absl::flat_hash_map<Key, std::size_t, std::hash<Key>> repeats;
  for (const BlockIo& io : ios) {
    const CachePath path = CachePath::parse(io.uri.path).value_or(CachePath());
    const std::uint64_t epoch = io.uri.number("epoch", 0).value_or(0);
    const auto [place, is_new] =
        places.try_emplace({path.instance, path.part, epoch, repeats[path.key]++}, batches.size());
    if (is_new) batches.push_back({path.instance, path.part, epoch});
    batches[place->second].add(path.key, io);
  }
  return batches;
}

std::uint64_t variant_of(const BlockIo& io) {
  return io.uri.number("write", 0).value_or(0);
}

/// The blocks of the batch for whose index `picks` is true.
template <class Picks>
Batch subset(const Batch& batch, Picks picks) {
  Batch picked{batch.instance, batch.part, batch.epoch};
  for (std::size_t block = 0; block < batch.keys.size(); ++block) {
    if (picks(block)) picked.add(batch.keys[block], batch.ios[block]);
  }
  return picked;
}

/// The storage behind `kvactor://` URIs, each of which names one part of a native block. A save
/// publishes the part at once, and the manager keeps the block from being a hit until its write is
/// finished.
class CacheStorage final : public Storage {
 public:
  explicit CacheStorage(std::shared_ptr<ManagerLink> link) : link_(std::move(link)) {}

  [[nodiscard]] const ManagerLink& link() const override { return *link_; }

  [[nodiscard]] Status check(const BlockIo& io, const TransferCall& /*transfer*/) const override {
    if (CachePath::parse(io.uri.path) && io.uri.number("epoch", 0)) return {};
    return {Code::miss, "no kvactor manager has made this URI"};
  }

  void run(std::span<const BlockIo> ios, const TransferCall& transfer,
           FirstFailure& failure) override {
    for (const Batch& batch : batches_of(ios)) {
      const Result<ManagerLink::Blocks> blocks = open(batch, transfer);
      if (!blocks) {
        failure.record(batch.ios.front(), blocks);
        continue;
      }
      const Result<Report> report = copy_batch(*blocks, batch, transfer);
      failure.record(batch.ios, report);
      const std::vector<Code>& codes = report->codes;
      if (codes.empty()) continue;
      if (transfer.direction == Direction::load) {
        report_misses(subset(batch, [&](std::size_t i) { return codes[i] == Code::miss; }),
                      transfer);
      } else if (report) {
        // If a part is being written, the other writer is legitimate, unless an earlier write of
        // the key was voided. Only then does the URI have a variant.
        const auto is_taken = [&](std::size_t i) {
          return codes[i] == Code::already_stored ||
                 (codes[i] == Code::being_written && variant_of(batch.ios[i]) != 0);
        };
        overwrite(*blocks, subset(batch, is_taken), transfer, failure);
      }
    }
  }

 private:
  Result<ManagerLink::Blocks> open(const Batch& batch, const TransferCall& transfer) const {
    Result<ManagerLink::Blocks> blocks = link_->open(batch.instance, transfer.context);
    if (!blocks) return blocks;
    const auto& specs = blocks->instance->specs();
    const auto spec = std::ranges::find(specs, batch.part, &Instance::Spec::part);
    if (spec == specs.end() || spec->size_bytes != transfer.block_bytes) {
      return core::refuse(Code::miss, "its instance has no such spec of {} bytes",
                          transfer.block_bytes);
    }
    if (batch.epoch != blocks->cache->epoch->load()) {
      return Status(Code::voided, "its instance has been trimmed since the URI was made");
    }
    return blocks;
  }

  [[nodiscard]] Options options_for(const Batch& batch, const TransferCall& transfer) const {
    Options options = link_->options_for(transfer.context);
    options.parts.emplace_back(batch.part);
    return options;
  }

  /// Loads or saves the batch in its URIs' epoch, so that a concurrent trim voids it in any order
  /// of events.
  Result<Report> copy_batch(const ManagerLink::Blocks& blocks, const Batch& batch,
                            const TransferCall& transfer) const {
    detail::CacheState cache = *blocks.cache;
    cache.epoch = std::make_shared<std::atomic<std::uint64_t>>(batch.epoch);
    return copy_blocks(std::move(cache), batch.keys, batch.ios, transfer,
                       options_for(batch, transfer));
  }

  /// Tells the manager of keys that failed to load. If they are unconfirmed there, they would
  /// otherwise match and fail for ever.
  void report_misses(const Batch& missed, const TransferCall& transfer) const {
    if (missed.keys.empty()) return;
    pb::Request request = request_about(missed.instance, missed.keys);
    request.mutable_remove()->set_is_miss(true);
    (void)link_->ask(request, transfer.context);
  }

  /// Saves again the parts that were already stored, if their write is still open. As in Tair, the
  /// last save before the finish wins.
  void overwrite(const ManagerLink::Blocks& blocks, const Batch& stored,
                 const TransferCall& transfer, FirstFailure& failure) const {
    if (stored.keys.empty()) return;
    pb::Request request = request_about(stored.instance, stored.keys);
    request.mutable_lookup();
    const Result<pb::Answer> answer = link_->ask(request, transfer.context);
    if (!answer) return failure.record(stored.ios.front(), answer);
    const auto key_statuses = key_statuses_in(*answer, *blocks.instance, stored.keys.size());
    if (!key_statuses) return failure.record(stored.ios.front(), key_statuses);

    const Batch open = subset(stored, [&](std::size_t i) {
      const KeyStatus key_status = (*key_statuses)[i];
      return key_status.state == KeyStatus::State::writing &&
             key_status.variant == variant_of(stored.ios[i]);
    });
    if (open.keys.empty()) return;
    const Status removed = ignore_incomplete(
        Cache(blocks.cache).remove(open.keys, options_for(open, transfer)).wait());
    if (!removed) return failure.record(open.ios.front(), removed);
    // Another worker that saves the same URI may be replacing it in turn.
    const Result<Report> saved = copy_batch(blocks, open, transfer);
    if (saved.code() != Code::voided) failure.record(open.ios, saved);
  }

  std::shared_ptr<ManagerLink> link_;
};

}  // namespace

std::shared_ptr<Storage> make_cache_storage(std::shared_ptr<ManagerLink> link) {
  return std::make_shared<CacheStorage>(std::move(link));
}

}  // namespace kvactor::tair
