#include <map>
#include <random>

#include "tests/tair/manager/front.hpp"

namespace kvactor::test {
namespace {

/// Writers that save late, fail, vanish and are overtaken by removals and trims, on a tiny storage.
/// Each saves a value of its own.
class TairStorm {
 public:
  static constexpr std::uint64_t room_blocks = 6;

  TairStorm(Kind kind, std::uint64_t seed) : random_(seed), front_(kind, room_blocks, {}, seed) {}

  void blow() {
    const std::int64_t key = static_cast<std::int64_t>(random_() % 10);
    const std::uint64_t dice = random_() % 100;
    if (dice < 25) {
      start(key);
    } else if (dice < 65 && !writes_.empty()) {
      go_on(std::next(writes_.begin(), static_cast<std::ptrdiff_t>(random_() % writes_.size())));
    } else if (dice < 88) {
      read(key);
    } else if (dice < 94) {
      const Ids keys{key};
      REQUIRE(front_.meta.remove(front_.make_context(), {keys, {}}, {}).ok());
      owners_.erase(key);
    } else if (dice < 96) {
      REQUIRE(front_.meta.remove_all(front_.make_context()).ok());
      owners_.clear();
    } else {
      front_.world.advance(1500ms);
    }
  }

  void check_recovered() {
    front_.world.advance(61min);
    CHECK(front_.world.leaks().empty());
    CHECK(front_.bytes_in_files() <= room_blocks * 2 * Front::spec_bytes);
  }

  [[nodiscard]] int blocks_checked() const { return blocks_checked_; }

 private:
  struct Write {
    std::int64_t key;
    int value;
    tair::Meta::Started started;
    bool is_saved = false;
  };
  /// The last write that was given a key.
  struct Owner {
    int value = 0;
    bool is_finished = false;
  };

  void start(std::int64_t key) {
    const Ids keys{key};
    const auto started = front_.meta.start_write(front_.make_context(), {keys, {}}, {}, 2);
    if (!started || started->locations.empty()) return;
    writes_.push_back({key, ++last_value_, *started});
    owners_[key] = {last_value_};
  }

  void go_on(std::vector<Write>::iterator write) {
    const auto owner = owners_.find(write->key);
    const bool is_owner = owner != owners_.end() && owner->second.value == write->value;
    if (!write->is_saved) {
      write->is_saved = front_.save(write->started.locations, write->value) == Code::ok;
      if (write->is_saved) return;
    }
    const bool is_written = write->is_saved && random_() % 5 != 0;
    if (random_() % 8 != 0 && front_.finish(write->started, is_written) == Code::ok && is_owner) {
      owner->second.is_finished = is_written;
    }
    writes_.erase(write);
  }

  void read(std::int64_t key) {
    const auto matched = front_.match({key});
    if (matched.empty()) return;
    REQUIRE(owners_[key].is_finished);
    const int value = front_.load(matched);
    if (value == -1) return;
    ++blocks_checked_;
    REQUIRE(value == owners_[key].value);
  }

  std::mt19937_64 random_;
  Front front_;
  std::vector<Write> writes_;
  std::map<std::int64_t, Owner> owners_;
  int last_value_ = 0;
  int blocks_checked_ = 0;
};

TEST_CASE("a hit is always of the last write that was given its key, and that write was finished") {
  const Kind kind = GENERATE(as<Kind>(), Kind::cache, Kind::files);
  int blocks_checked = 0;
  for (std::uint64_t seed = 1; seed <= 20; ++seed) {
    CAPTURE(seed);
    TairStorm storm(kind, seed);
    for (int step = 0; step < 400; ++step) storm.blow();
    storm.check_recovered();
    blocks_checked += storm.blocks_checked();
  }
  CHECK(blocks_checked > 200);
}

}  // namespace
}  // namespace kvactor::test
