#include "core/disk/members/supervisor.hpp"

#include <algorithm>
#include <system_error>
#include <tuple>
#include <utility>
#include <variant>

#include <fmt/format.h>

#include "core/model/refusal.hpp"

namespace kvactor::core::disk {
namespace {

/// A folder that is away is tried this often. Each failure of its disk doubles the pause, until the
/// disk has worked for `long_use`.
constexpr Duration first_pause = std::chrono::seconds(1);
constexpr Duration longest_pause = std::chrono::seconds(8);
constexpr Duration long_use = std::chrono::minutes(1);
/// While no disk that holds anything has answered, the start waits this many timeouts. The disks
/// that are late may be reading large indexes, and only they would know the caches' epochs.
constexpr int timeouts_without_news = 6;

}  // namespace

Supervisor::Supervisor(Pool& pool, DiskPolicy& policy, Disks& disks, Setup setup,
                       std::shared_ptr<Completions> completions, Hooks hooks)
    : pool_(pool),
      policy_(policy),
      disks_(disks),
      completions_(std::move(completions)),
      hooks_(std::move(hooks)),
      capacity_bytes_(setup.capacity_bytes),
      start_timeout_(setup.start_timeout),
      debts_(setup.seed) {
  for (Listed& listed : setup.folders) slots_.push_back({std::move(listed)});
  keeps_label_ = has_several();
}

// ---- The start

void Supervisor::start() {
  waits_since_ = hooks_.disk.now();
  for (Slot& slot : slots_) {
    slot.pause = first_pause;
    if (!slot.listed.opened) open(slot, false);
  }
  advance();
}

void Supervisor::advance_start() {
  const auto is_awaited = [this](const Slot& slot) {
    return slot.state == State::opening && (is_gathering_ || slot.is_being_made);
  };
  const auto holds_anything = [](const Slot& slot) {
    const std::optional<OpenFolder>& opened = slot.listed.opened;
    return opened && (opened->label || !opened->recovered.holdings.empty());
  };
  const bool has_news = !is_gathering_ || std::ranges::any_of(slots_, holds_anything);
  const Time limit = waits_since_ + start_timeout_ * (has_news ? 1 : timeouts_without_news);
  const bool is_ready =
      std::ranges::none_of(slots_, is_awaited) && (!has_several() || is_recorded());
  if (!is_ready && hooks_.disk.now() < limit) return hooks_.advance_by(limit);

  // Such a folder has not failed: it is in use elsewhere, is listed twice or has a newer format.
  for (const Slot& slot : slots_) {
    if (slot.status.code() == Code::invalid_config) return end_start(slot.status);
  }
  if (!is_gathering_) return end_start(disks_.size() == 0 ? slots_.front().status : Status());
  is_gathering_ = false;
  waits_since_ = hooks_.disk.now();
  admit_first_disks();
  advance_start();
}

/// The tier with the most disks here goes first, or of equal ones that of the disk with the most
/// parts, so that it is a stranger which gives way. A folder that has lost its label comes after
/// those that know its place.
void Supervisor::admit_first_disks() {
  std::vector<std::pair<std::tuple<bool, std::size_t, std::size_t>, Slot*>> ranked;
  for (Slot& slot : slots_) {
    if (!slot.listed.opened) continue;
    const std::optional<LabelFile>& own = slot.listed.opened->label;
    const auto is_here = [&](const auto& member) {
      return member.second.place == slot.listed.place;
    };
    const auto is_in_group = [&](const Slot& other) {
      const std::optional<OpenFolder>& opened = other.listed.opened;
      if (&other == &slot || !opened || !opened->label) return false;
      return own ? opened->label->tier_id == own->tier_id
                 : std::ranges::any_of(opened->label->label.members.entries, is_here);
    };
    const auto others = static_cast<std::size_t>(std::ranges::count_if(slots_, is_in_group));
    std::size_t parts = 0;
    for (const auto& [identity, held] : slot.listed.opened->recovered.holdings) {
      parts += held.parts.size();
    }
    ranked.push_back({{own || others == 0, others, parts}, &slot});
  }
  std::ranges::stable_sort(ranked, std::greater(), [](const auto& each) { return each.first; });
  std::vector<Slot*> missing;
  for (const bool takes_strangers : {false, true}) {
    for (const auto& [rank, slot] : ranked) {
      std::optional<OpenFolder>& opened = slot->listed.opened;
      if (!opened || (!takes_strangers && debts_.is_stranger(opened->label))) continue;
      opened->folder ? admit(*slot, *opened) : missing.push_back(slot);
      opened.reset();
    }
  }
  for (Slot* slot : missing) {
    if (!debts_.is_known(slot->listed.place)) open(*slot, true);
  }
}

void Supervisor::end_start(Status status) {
  Started& started = started_.emplace(Started{std::move(status)});
  is_closing_ |= !started.status;
  for (Slot& slot : slots_) {
    started.are_in_use.push_back(slot.state == State::in_use);
    if (started.status && slot.state != State::in_use) report_away(slot);
  }
}

// ---- Coming and going

void Supervisor::open(Slot& slot, bool may_make) {
  OpenFolder work{slot.listed.claim, may_make, capacity_bytes_, slot.has_failed,
                  std::move(slot.disk)};
  const auto task = std::make_shared<FileTask>(FileTask{nullptr, std::move(work)});
  slot.state = State::opening;
  slot.opening = task.get();
  slot.is_being_made = may_make;
  if (!started_) {
    slot.status =
        refuse(Code::file_io_error, "disk.path \"{}\": it does not answer", slot.listed.path);
  }
  slot.listed.devices.queue->submit(task, completions_);
}

void Supervisor::opened(Slot& slot, OpenFolder& result) {
  slot.state = State::away;
  slot.opening = nullptr;
  const bool is_missing = result.status && !result.folder;
  const Status cause =
      is_missing ? Status(Code::file_io_error, "the folder is missing") : result.status;
  slot.status =
      cause ? cause
            : refuse(cause.code(), "disk.path \"{}\": {}", slot.listed.path, cause.message());
  slot.retry_at = hooks_.disk.now() + (is_missing ? first_pause : slot.pause);
  if (!result.status) {
    slot.pause = std::min(slot.pause * 2, longest_pause);
  } else if (is_gathering_) {
    slot.listed.opened = std::move(result);
  } else if (result.folder && !is_closing_) {
    admit(slot, result);
  }
}

void Supervisor::admit(Slot& slot, OpenFolder& result) {
  std::map<Key, Holdings>& holdings = result.recovered.holdings;
  keeps_label_ |= result.label.has_value();
  std::uint64_t id = 0;
  if (keeps_label_) {
    const bool is_stranger = debts_.is_stranger(result.label);
    const bool is_known = !is_stranger && result.label &&
                          debts_.label().members.entries.contains(result.label->own_id);
    const bool is_any_away = misses_a_member_beside(slot);
    id = debts_.arrive(slot.listed.place, result.label, holdings);
    if (is_stranger) doubt_stranger(id, holdings, is_any_away);
    const bool was_in_tier = is_known || (result.label && disks_.size() == 0);
    slot.known_from = was_in_tier ? 0 : debts_.version();
  }
  Devices devices = slot.listed.devices;
  devices.folder = std::move(result.folder);
  for (const std::string& warning : result.warnings) devices.warn(warning);
  if (std::exchange(slot.is_reported, false)) devices.warn("the disk is in use again");
  if (!started_) {
    for (const auto& [identity, held] : holdings)
      devices.counters->parts_found.add(held.parts.size());
  }

  const auto index = static_cast<std::size_t>(&slot - slots_.data());
  slot.disk =
      std::make_unique<Disk>(pool_, policy_,
                             Disk::Setup{std::move(devices), std::move(result.recovered.catalog),
                                         capacity_bytes_, index, slots_.size(), id},
                             completions_, hooks_.disk);
  slot.state = State::in_use;
  slot.status = {};
  slot.in_use_since = hooks_.disk.now();
  slot.recorded = 0;
  slot.label_error = 0;
  disks_.add(*slot.disk);
  slot.listed.devices.counters->disks_in_use.set(disks_.size());
  hooks_.arrived(*slot.disk, holdings);
}

/// A folder that has been opened and only waits for its turn is not missed.
bool Supervisor::misses_a_member_beside(const Slot& arriving) const {
  std::vector<std::string> away = debts_.away();
  for (const Slot& slot : slots_) {
    if (&slot == &arriving || (slot.listed.opened && slot.listed.opened->folder))
      std::erase(away, slot.listed.place);
  }
  return !away.empty();
}

/// A disk of another tier keeps a cache only if it has followed the same resets and removals, or if
/// no disk of this one can have that cache. Otherwise its later epoch could cost the others their
/// blocks, and its later mark could hide removals from them.
void Supervisor::doubt_stranger(std::uint64_t id, const std::map<Key, Holdings>& holdings,
                                bool is_any_away) {
  for (const auto& [identity, held] : holdings) {
    std::optional<Standing> latest;
    bool is_unsure = is_any_away;
    for (Disk* other : disks_) {
      if (debts_.is_behind(other->id(), identity)) {
        is_unsure |= !debts_.must_drop(other->id(), identity);
      } else {
        latest = std::max(latest, other->catalog().standing_of(identity));
      }
    }
    if (latest ? *latest != Standing{held.epoch, held.mark, held.store_position} : is_unsure)
      debts_.demand_drop(id, identity);
  }
}

void Supervisor::take_out(Slot& slot, const std::string& cause) {
  const bool has_worked = hooks_.disk.now() >= slot.in_use_since + long_use;
  slot.pause =
      has_worked || !slot.has_failed ? first_pause : std::min(slot.pause * 2, longest_pause);
  slot.state = State::draining;
  slot.has_failed = true;
  slot.status = refuse(Code::file_io_error, "disk.path \"{}\": {}", slot.listed.path, cause);
  disks_.remove(*slot.disk);
  debts_.leave(slot.disk->id());
  slot.listed.devices.counters->disks_in_use.set(disks_.size());
  if (started_) report_away(slot);
  hooks_.left(*slot.disk);
}

/// The warning's prefix names the folder already.
void Supervisor::report_away(Slot& slot) {
  const std::string& message = slot.status.message();
  const std::size_t prefix = fmt::formatted_size("disk.path \"{}\": ", slot.listed.path);
  slot.listed.devices.warn(
      fmt::format("{}; the disk is left out, and its blocks miss until it is back",
                  message.substr(std::min(prefix, message.size()))));
  slot.is_reported = true;
}

// ---- While it runs

Disk* Supervisor::take(const PartIo& io) {
  for (const Slot& slot : slots_) {
    if (slot.disk && slot.disk->take(io)) return slot.disk.get();
  }
  return nullptr;
}

Disk* Supervisor::take(FileTask& task) {
  for (Slot& slot : slots_) {
    if (slot.opening == &task) {
      opened(slot, std::get<OpenFolder>(task.work));
      return nullptr;
    }
    if (!slot.disk || !slot.disk->io().take(task)) continue;
    if (slot.state != State::in_use) return nullptr;
    const auto* written = std::get_if<WriteLabel>(&task.work);
    if (written == nullptr) return slot.disk.get();
    label_written(slot, *written);
    return nullptr;
  }
  return nullptr;
}

/// A disk that is merely full stays, if it has been in the tier before.
void Supervisor::label_written(Slot& slot, const WriteLabel& done) {
  slot.label_error = done.error;
  if (done.error == 0) {
    slot.recorded = done.version;
    return;
  }
  slot.disk->io().report("write its label", done.error);
  slot.retry_at = hooks_.disk.now() + first_pause;
  const bool is_new = slot.known_from > slot.recorded;
  if (has_several() && (is_new || !is_out_of_space(done.error))) {
    take_out(slot, "cannot write to it: " + std::generic_category().message(done.error));
  }
}

void Supervisor::advance() {
  if (has_several()) watch();
  if (!started_) advance_start();
  if (!keeps_label_ || is_gathering_) return;
  for (Slot& slot : slots_) tend(slot);
}

void Supervisor::watch() {
  const Time now = hooks_.disk.now();
  const bool ticks = next_tick_ && now >= *next_tick_;
  if (ticks) next_tick_.reset();
  for (Slot& slot : slots_) {
    if (slot.state != State::in_use) continue;
    Health& health = slot.disk->io().health();
    if (ticks) health.tick();
    if (health.hangs()) {
      take_out(slot, "it does not answer");
    } else if (health.failure() != 0) {
      take_out(slot, "it keeps failing: " + std::generic_category().message(health.failure()));
    }
  }
}

void Supervisor::arm_watch() {
  const auto is_idle = [](Disk* disk) { return disk->io().health().is_idle(); };
  if (!has_several() || std::ranges::all_of(disks_, is_idle)) return;
  if (!next_tick_) next_tick_ = hooks_.disk.now() + Health::tick_pause;
  hooks_.advance_by(*next_tick_);
}

void Supervisor::tend(Slot& slot) {
  const Time now = hooks_.disk.now();
  // The folder is opened again only when no earlier write can land in it any more.
  if (slot.state == State::draining && slot.disk->io().health().is_idle()) {
    slot.state = State::away;
    slot.retry_at = now + slot.pause;
  }
  if (slot.state == State::away && started_ && !is_closing_) {
    now >= slot.retry_at ? open(slot, false) : hooks_.advance_by(slot.retry_at);
  }
  if (slot.state != State::in_use) return;

  // The others must know of a disk before it holds anything that a removal could miss.
  slot.disk->takes_parts = slot.disk->takes_parts || is_recorded(slot.known_from, false);
  if (slot.recorded == debts_.version() || slot.disk->io().has_task()) return;
  if (slot.label_error != 0 && now < slot.retry_at) return hooks_.advance_by(slot.retry_at);
  slot.label_error = 0;
  slot.disk->io().submit(WriteLabel{debts_.label_for(slot.disk->id()), debts_.version()});
}

bool Supervisor::is_recorded(std::uint64_t version, bool or_failed) const {
  return std::ranges::all_of(slots_, [&](const Slot& slot) {
    return slot.state != State::in_use || slot.recorded >= version ||
           (or_failed && slot.label_error != 0);
  });
}

Errno Supervisor::label_error() const {
  for (const Slot& slot : slots_) {
    if (slot.state == State::in_use && slot.label_error != 0) return slot.label_error;
  }
  return 0;
}

void Supervisor::retry_label() {
  for (Slot& slot : slots_) slot.label_error = 0;
}

std::string Supervisor::shortfall(bool with_unlisted) const {
  for (const Slot& slot : slots_) {
    if (slot.state == State::in_use) continue;
    return fmt::format(
        "a disk is away ({}). Repeat the call once it is back, or if it is gone for good, take it "
        "out of disk.path",
        slot.status.message());
  }
  const std::vector<std::string> unlisted =
      with_unlisted ? debts_.away() : std::vector<std::string>();
  if (unlisted.empty()) return {};
  return fmt::format(
      "the disk at {0} is no longer in disk.path, and may have the blocks. List it again and "
      "repeat the call, or if it is gone for good, stop this runtime and run `kvactor forget {0} "
      "--disk {1}`",
      unlisted.front(), slots_.front().listed.place);
}

}  // namespace kvactor::core::disk
