#include "tair/manager/manager.hpp"

#include <random>

#include "actors/base/actor.hpp"
#include "core/model/limits.hpp"
#include "core/model/refusal.hpp"
#include "runtime/wiring/service.hpp"
#include "tair/errors/codes.hpp"
#include "tair/manager/ledger.hpp"
#include "tair/manager/manager_files.hpp"

namespace kvactor::tair {
namespace {

using actors::Reply;
using kvactor::pb::ServiceReply;

/// Without files, an entry that is forgotten costs little: the cache still knows the block.
constexpr Ledger::Limits cache_limits{.entries = core::max_keys, .voided_entries = 262'144};
constexpr std::size_t max_file_entries = 16 * core::max_keys;
constexpr std::size_t max_file_jobs = 4096;

constexpr Duration tick_interval = std::chrono::seconds(1);
/// A writer whose session has ended may make its files all the same, so the folder is swept: soon
/// after that, and then at pauses that grow fourfold.
constexpr Duration longest_sweep_pause = std::chrono::hours(1);
/// A large folder gets a pause of this many times what its last sweep took.
constexpr int least_pause_in_sweeps = 20;

Ledger::Limits limits_for(const FileFolder* folder) {
  if (folder == nullptr) return cache_limits;
  return {max_file_entries, 0, folder->size_bytes()};
}

Status malformed_request() {
  return {Code::internal_error, "a request to the manager was malformed"};
}

/// Keeps the ledger for every client of a cluster. An answer that frees files, or hands out their
/// room, waits until they are deleted.
class Manager final : public actors::Actor<messages::ServiceActor> {
 public:
  Manager(caf::actor_config& config, std::shared_ptr<const FileFolder> folder,
          ManagerFilesActor files, std::shared_ptr<detail::Gate> gate)
      : Actor(config, "manager"),
        folder_(std::move(folder)),
        files_(std::move(files)),
        gate_(std::move(gate)),
        ledger_(limits_for(folder_.get()), std::random_device()()) {}

  void on(const kvactor::pb::Serve& envelope, const Reply<ServiceReply>& reply) {
    // What another leader has removed meanwhile must not come back.
    if (std::exchange(term_, envelope.term()) != envelope.term()) ledger_.clear();
    ledger_.expire(now());

    pb::Request request;
    if (!request.ParseFromString(envelope.body())) return reply.fail(malformed_request());
    const Result<pb::Answer> answer = answer_to(request);
    auto response = messages::status_reply<ServiceReply>(answer.status());
    response.set_body(answer->SerializeAsString());
    settle_files();

    const bool is_lookup = request.has_register_instance() || request.has_describe() ||
                           request.has_lookup() || request.has_confirm();
    if (is_lookup || file_jobs_ == 0 || is_backed_up()) return reply(std::move(response));
    ask_files(DeleteFiles{}, [reply, response](const Status& deleted) {
      deleted ? reply(response) : reply.fail(deleted);
    });
  }

  void on(messages::Tick) { tick(); }

 private:
  void on_start() override {
    if (folder_) actors::tell(handle(), messages::Tick{});
  }

  void on_exit() override { actors::tell_to_exit(std::exchange(files_, nullptr)); }

  Result<pb::Answer> answer_to(const pb::Request& request) {
    // With room for its deletions, and for the wait behind them.
    if (request.has_start() && is_backed_up(2)) {
      return Status(Code::internal_error, "the file storage is far behind with its deletions");
    }
    if (request.has_register_instance()) {
      Result<InstancePointer> instance = Instance::from(request.register_instance().registration());
      if (instance) instance = ledger_.register_instance(*instance);
      if (!instance) return instance.status();
      return describe(**instance);
    }
    const InstancePointer instance = request.describe().has_instance_id()
                                         ? ledger_.find(request.describe().instance_id())
                                         : ledger_.find(Key{request.high(), request.low()});
    if (!instance) return Status(codes::no_instance, "the instance is not registered");
    return answer_about(*instance, messages::unpack<Key>(request.keys()), request);
  }

  Result<pb::Answer> answer_about(const Instance& instance, const std::vector<Key>& keys,
                                  const pb::Request& request) {
    switch (request.kind_case()) {
      case pb::Request::kDescribe:
        return describe(instance);
      case pb::Request::kLookup:
        return key_statuses(ledger_.lookup(instance, keys, request.lookup().is_use()));
      case pb::Request::kConfirm:
        ledger_.confirm(instance, keys, request.confirm().as_of());
        return key_statuses(ledger_.lookup(instance, keys, false));
      case pb::Request::kStart:
        return start(instance, keys, request.start());
      case pb::Request::kFinish:
        return finish(instance, request.finish());
      case pb::Request::kRemove:
        ledger_.remove(instance, keys, request.remove().is_miss());
        return key_statuses({});
      case pb::Request::kTrim:
        ledger_.trim(instance);
        return key_statuses({});
      default:
        return malformed_request();
    }
  }

  [[nodiscard]] pb::Answer describe(const Instance& instance) const {
    pb::Answer answer;
    *answer.mutable_registration() = instance.registration();
    if (folder_) answer.set_file_root(folder_->root());
    return answer;
  }

  [[nodiscard]] pb::Answer key_statuses(const std::vector<KeyStatus>& all) const {
    pb::Answer answer;
    answer.set_key_statuses(messages::pack(all));
    answer.set_clock(ledger_.clock());
    if (folder_) answer.set_file_root(folder_->root());
    return answer;
  }

  Result<pb::Answer> start(const Instance& instance, const std::vector<Key>& keys,
                           const pb::Request::Start& request) {
    const std::vector<WriteIntent> intents = messages::unpack<WriteIntent>(request.intents());
    if (intents.size() != keys.size()) return malformed_request();
    const std::chrono::seconds timeout(
        std::clamp<std::int64_t>(request.timeout_seconds(), 0, INT32_MAX));
    const auto granted =
        ledger_.start(instance, request.session(), keys, intents, request.as_of(), timeout, now());
    return {granted.status(), key_statuses(*granted)};
  }

  Result<pb::Answer> finish(const Instance& instance, const pb::Request::Finish& request) {
    kv_cache_manager::BlockMask written = std::size_t{request.offset()};
    if (!request.has_offset()) {
      written = kv_cache_manager::BlockMaskVector(request.flags().begin(), request.flags().end());
    }
    const Result<Ledger::Finished> finished = ledger_.finish(instance, request.session(), written);
    pb::Answer answer = key_statuses(finished->key_statuses);
    answer.set_keys(messages::pack(finished->keys));
    return {finished.status(), std::move(answer)};
  }

  // ---- Files

  [[nodiscard]] bool is_backed_up(std::size_t more_jobs = 0) const {
    return file_jobs_ + more_jobs >= max_file_jobs;
  }

  /// Without files, it is enough that sessions expire when the next request comes.
  void tick() {
    tick_at(now() + tick_interval);
    ledger_.expire(now());
    settle_files();
    if (is_sweeping_ || now() < std::max(next_sweep_, earliest_sweep_)) return;
    is_sweeping_ = true;
    sweep_pause_ = std::min(4 * sweep_pause_, longest_sweep_pause);
    next_sweep_ = now() + sweep_pause_;
    sweep(now());
  }

  void settle_files() {
    erase(ledger_.take_obsolete_files());
    if (!ledger_.take_has_failed_write()) return;
    sweep_pause_ = tick_interval;
    next_sweep_ = std::min(next_sweep_, now() + sweep_pause_);
  }

  /// A step at a time, so that no deletion waits long behind it.
  void sweep(core::Time begun) {
    ask_files(ListFiles{}, [this, begun](ListedFiles& listed) {
      std::erase_if(listed.files, [this](const FilePlace& file) { return ledger_.owns(file); });
      erase(std::move(listed.files));
      if (listed.has_more) return sweep(begun);
      is_sweeping_ = false;
      earliest_sweep_ = now() + least_pause_in_sweeps * (now() - begun);
    });
  }

  void erase(std::vector<FilePlace> obsolete) {
    if (!obsolete.empty()) ask_files(DeleteFiles{{}, std::move(obsolete)}, [](const Status&) {});
  }

  /// During shutdown nothing is sent, and `then` is not called.
  template <class Request>
  void ask_files(Request request, std::function<void(messages::ReplyTo<Request>&)> then) {
    request.keep_alive = gate_->enter();
    if (!request.keep_alive) return;
    ++file_jobs_;
    ask(files_, std::move(request), [this, then = std::move(then)](auto& answer) {
      --file_jobs_;
      then(answer);
    });
  }

  const std::shared_ptr<const FileFolder> folder_;
  ManagerFilesActor files_;
  const std::shared_ptr<detail::Gate> gate_;
  Ledger ledger_;
  std::uint64_t term_ = 0;
  /// Requests that the files actor has not answered yet.
  std::size_t file_jobs_ = 0;

  bool is_sweeping_ = false;
  Duration sweep_pause_ = tick_interval;
  core::Time next_sweep_;
  core::Time earliest_sweep_;
};

class ManagerService final : public detail::Service {
 public:
  explicit ManagerService(std::shared_ptr<const FileFolder> folder) : folder_(std::move(folder)) {}

  /// A request may have a million keys, which is too long for the scheduler.
  messages::ServiceActor spawn(caf::actor_system& system, actors::Placement placement,
                               std::shared_ptr<detail::Gate> gate) override {
    ManagerFilesActor files;
    if (folder_) files = spawn_manager_files(system, placement, folder_);
    return actors::spawn<Manager>(system, placement, folder_, std::move(files), std::move(gate));
  }

 private:
  std::shared_ptr<const FileFolder> folder_;
};

}  // namespace

std::shared_ptr<detail::Service> make_manager(std::shared_ptr<const FileFolder> folder) {
  return std::make_shared<ManagerService>(std::move(folder));
}

}  // namespace kvactor::tair
