#include "tair/meta/meta.hpp"

#include <random>

#include "core/index/match.hpp"
#include "core/model/keys.hpp"
#include "core/model/limits.hpp"
#include "core/model/refusal.hpp"
#include "messages/wire.hpp"
#include "tair/errors/codes.hpp"
#include "tair/errors/log.hpp"
#include "tair/model/masks.hpp"

namespace kvactor::tair {
namespace {

using kv_cache_manager::BlockMask;
using kv_cache_manager::QueryType;
using State = KeyStatus::State;

std::string random_session() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}{:08x}{:08x}", random(), random(), random(), random());
}

std::string meta_of(Key key, KeyStatus key_status) {
  if (!key_status.is_serving() && key_status.state != State::writing) {
    return R"({"status":"CLS_NOT_FOUND"})";
  }
  const auto id =
      static_cast<std::uint32_t>(core::cluster::mix(key.high ^ key_status.variant, key.low));
  return fmt::format(R"({{"id":"{:08x}","status":"{}"}})", id,
                     key_status.is_serving() ? "CLS_SERVING" : "CLS_WRITING");
}

pb::Request finish_request(Key digest, const std::string& session, const BlockMask& written) {
  pb::Request request = request_about(digest);
  pb::Request::Finish& finish = *request.mutable_finish();
  finish.set_session(session);
  if (const auto* flags = std::get_if<kv_cache_manager::BlockMaskVector>(&written)) {
    for (const bool flag : *flags) finish.add_flags(flag);
  } else {
    finish.set_offset(std::get<kv_cache_manager::BlockMaskOffset>(written));
  }
  return request;
}

}  // namespace

Result<Meta> Meta::register_instance(std::shared_ptr<ManagerLink> link,
                                     const pb::Registration& registration,
                                     const CallContext& context) {
  pb::Request request;
  *request.mutable_register_instance()->mutable_registration() = registration;
  return from(std::move(link), request, context);
}

Result<Meta> Meta::find(std::shared_ptr<ManagerLink> link, const std::string& instance_id,
                        const CallContext& context) {
  pb::Request request;
  request.mutable_describe()->set_instance_id(instance_id);
  return from(std::move(link), request, context);
}

Result<Meta> Meta::from(std::shared_ptr<ManagerLink> link, const pb::Request& request,
                        const CallContext& context) {
  const Result<pb::Answer> answer = link->ask(request, context);
  if (!answer) return answer.status();
  Result<InstancePointer> instance = Instance::from(answer->registration());
  if (!instance) return instance.status();
  Meta meta;
  meta.link_ = std::move(link);
  meta.instance_ = std::move(*instance);
  meta.file_root_ = answer->file_root();
  meta.registers_again_ = request.has_register_instance();
  // The cache is opened now, so that no lookup has to wait for that.
  if (meta.registers_again_ && meta.file_root_.empty()) {
    const auto cache = meta.open_cache();
    if (!cache) return cache.status();
    if (!*cache)
      log_failure("an instance's blocks cannot be stored", meta.link_->open(meta.instance_));
  }
  return meta;
}

Result<std::vector<BlockLocation>> Meta::match(const CallContext& context, QueryType query,
                                               BlockNames blocks, const BlockMask& skip,
                                               std::int32_t window_blocks,
                                               std::span<const std::string> spec_names) const {
  const bool is_prefix = query == QueryType::QT_PREFIX_MATCH;
  const bool is_window = query == QueryType::QT_REVERSE_ROLL_SW_MATCH;
  const Result<std::vector<Key>> keys = keys_of(blocks, is_prefix ? skip : BlockMask());
  if (!keys) return keys.status();
  if (!is_prefix && !is_window && query != QueryType::QT_BATCH_GET) {
    return core::refuse(Code::internal_error, "{} is no query type", static_cast<int>(query));
  }
  if (is_window && (window_blocks <= 0 || std::cmp_greater(window_blocks, keys->size()))) {
    return core::refuse(codes::invalid_request, "sw_size is {}, and must be from 1 to the {} keys",
                        window_blocks, keys->size());
  }
  const Result<View> view = lookup(*keys, true, context);
  if (!view) return view.status();

  std::vector<Code> hits;
  for (const KeyStatus key_status : view->key_statuses) {
    if (is_prefix && !key_status.is_serving()) break;
    hits.push_back(key_status.is_serving() ? Code::ok : Code::miss);
  }
  if (is_window) core::keep_window(hits, static_cast<std::size_t>(window_blocks));

  const Locator locator(*instance_, view->file_root, view->epoch, spec_names);
  if (Status status = locator.check_size(hits.size()); !status) return status;
  std::vector<BlockLocation> locations;
  locations.reserve(hits.size());
  for (std::size_t block = 0; block < hits.size(); ++block) {
    locations.push_back(hits[block] == Code::ok
                            ? locator.locate((*keys)[block], view->key_statuses[block])
                            : locator.placeholder());
  }
  return locations;
}

Result<Meta::Described> Meta::describe(const CallContext& context, BlockNames blocks,
                                       const BlockMask& skip) const {
  const Result<std::vector<Key>> keys = keys_of(blocks, skip);
  if (!keys) return keys.status();
  const Result<View> view = lookup(*keys, false, context);
  if (!view) return view.status();
  const Locator locator(*instance_, view->file_root, view->epoch);
  if (Status status = locator.check_size(keys->size()); !status) return status;
  Described described;
  for (std::size_t block = 0; block < keys->size(); ++block) {
    const KeyStatus key_status = view->key_statuses[block];
    const bool is_known = key_status.is_serving() || key_status.state == State::writing;
    described.locations.push_back(is_known ? locator.locate((*keys)[block], key_status)
                                           : BlockLocation());
    described.metas.push_back(meta_of((*keys)[block], key_status));
  }
  return described;
}

Result<Meta::Started> Meta::start_write(const CallContext& context, BlockNames blocks,
                                        std::span<const std::string> group_names,
                                        std::int64_t timeout_seconds) const {
  const Result<std::vector<Key>> keys = keys_of(blocks, {});
  if (!keys) return keys.status();
  if (!group_names.empty() && group_names.size() != blocks.keys.size()) {
    return core::refuse(Code::internal_error, "there are {} location spec groups for {} keys",
                        group_names.size(), blocks.keys.size());
  }
  const Result<View> before = lookup(*keys, true, context);
  if (!before) return before.status();
  const Locator locator(*instance_, before->file_root, before->epoch);
  if (Status status = locator.check_size(keys->size()); !status) return status;

  std::vector<WriteIntent> intents(keys->size());
  for (std::size_t block = 0; block < intents.size(); ++block) {
    if (!group_names.empty()) intents[block].group = instance_->find_group(group_names[block]);
    intents[block].is_lost = before->lost[block] ? 1 : 0;
  }
  Started started{random_session(), {}, {}};
  pb::Request request = request_about(instance_->digest(), *keys);
  request.mutable_start()->set_session(started.session);
  request.mutable_start()->set_timeout_seconds(timeout_seconds);
  request.mutable_start()->set_intents(messages::pack(intents));
  request.mutable_start()->set_as_of(before->clock);
  const Result<View> granted = view_of(ask(request, context), keys->size());

  Status status = granted.status();
  std::vector<bool> known;
  std::vector<Key> reused;
  for (std::size_t block = 0; block < granted->key_statuses.size(); ++block) {
    known.push_back(granted->key_statuses[block].state != State::writing);
    if (known.back()) continue;
    started.locations.push_back(locator.locate((*keys)[block], granted->key_statuses[block]));
    if (before->key_statuses[block].state == State::voided) reused.push_back((*keys)[block]);
  }
  if (status && granted->file_root != before->file_root) {
    status = {Code::not_leader, "the manager has changed during the call"};
  }
  if (status && before->file_root.empty()) status = clear(reused, context);
  if (!status) {
    abandon(started.session, context);
    return status;
  }
  started.known = shortest_mask(std::move(known));
  return started;
}

/// Ends the session of a `start_write` that failed. The manager may have opened it, and it would
/// hold its keys until a timeout that can be years.
void Meta::abandon(const std::string& session, const CallContext& context) const {
  const CallContext later =
      link_->make_context(context.trace_id, link_->node().settings().timeouts.peer);
  const pb::Request request = finish_request(instance_->digest(), session, std::size_t{0});
  link_->node()
      .call_service(request.SerializeAsString(), later.deadline, later.trace_id)
      .then([](const Result<std::string>&) {});
}

Status Meta::finish_write(const CallContext& context, const std::string& session,
                          const BlockMask& written) const {
  if (session.empty()) return {codes::invalid_request, "write_session_id is empty"};
  const Result<pb::Answer> answer =
      ask(finish_request(instance_->digest(), session, written), context);
  const std::vector<Key> keys = messages::unpack<Key>(answer->keys());
  Result<View> view = view_of(answer, keys.size());
  if (!view || !view->file_root.empty()) return view.status();

  // The session has ended, so failures below are ignored: a later call repeats these steps.
  std::vector<Key> failed;
  for (std::size_t block = 0; block < keys.size(); ++block) {
    if (view->key_statuses[block].state == State::voided) failed.push_back(keys[block]);
  }
  (void)compare_with_cache(keys, *view, context);
  (void)clear(failed, context);
  return {};
}

Status Meta::remove(const CallContext& context, BlockNames blocks, const BlockMask& keep) const {
  const Result<std::vector<Key>> keys = keys_of(blocks, keep);
  if (!keys || keys->empty()) return keys.status();
  pb::Request request = request_about(instance_->digest(), *keys);
  request.mutable_remove();
  const Result<pb::Answer> answer = ask(request, context);
  if (!answer || !answer->file_root().empty()) return answer.status();
  const auto cache = open_cache();
  if (!*cache) return cache.status();
  // The removal has the runtime's own timeout, since it waits for disks.
  return Cache(*cache).remove(*keys, {.trace_id = context.trace_id}).wait().status();
}

Status Meta::remove_all(const CallContext& context) const {
  // The cache is reset before the ledger. Otherwise a lookup in between would take its blocks for
  // hits from before a restart.
  Status reset;
  if (file_root_.empty()) {
    const auto cache = open_cache();
    reset =
        *cache ? Cache(*cache).reset(link_->options_for(context)).wait().status() : cache.status();
    if (!ignore_incomplete(reset)) return reset;
  }
  pb::Request request = request_about(instance_->digest());
  request.mutable_trim();
  const Status trimmed = ask(request, context).status();
  return trimmed ? reset : trimmed;
}

Result<std::vector<Key>> Meta::keys_of(BlockNames blocks, const BlockMask& skip) const {
  if (blocks.keys.empty() && blocks.tokens.empty()) {
    return Status(codes::invalid_request, "there are neither keys nor tokens");
  }
  const std::int32_t block_tokens = instance_->registration().block_tokens();
  if (blocks.keys.empty() && block_tokens <= 0) {
    return core::refuse(codes::invalid_request, "tokens give no keys with a block_size of {}",
                        block_tokens);
  }
  const std::size_t count = blocks.keys.empty()
                                ? blocks.tokens.size() / static_cast<std::size_t>(block_tokens)
                                : blocks.keys.size();
  if (Status status = core::check_limit("keys", count, core::max_keys); !status) return status;

  std::vector<Key> keys;
  if (blocks.keys.empty()) {
    keys = core::chain_keys(blocks.tokens, static_cast<std::uint32_t>(block_tokens), {});
  }
  for (const std::int64_t key : blocks.keys) keys.push_back({0, static_cast<std::uint64_t>(key)});
  std::size_t kept = 0;
  for (std::size_t block = 0; block < keys.size(); ++block) {
    if (!is_set(skip, block)) keys[kept++] = keys[block];
  }
  keys.resize(kept);
  return keys;
}

Result<pb::Answer> Meta::ask(const pb::Request& request, const CallContext& context) const {
  Result<pb::Answer> answer = link_->ask(request, context);
  if (answer.code() != codes::no_instance || !registers_again_) return answer;
  if (const Result<Meta> again = register_instance(link_, instance_->registration(), context);
      !again) {
    return again.status();
  }
  return link_->ask(request, context);
}

Result<Meta::View> Meta::view_of(const Result<pb::Answer>& answer, std::size_t keys) const {
  if (!answer) return answer.status();
  Result<std::vector<KeyStatus>> key_statuses = key_statuses_in(*answer, *instance_, keys);
  if (!key_statuses) return key_statuses.status();
  return View{std::move(*key_statuses), answer->clock(), answer->file_root(),
              std::vector<bool>(keys)};
}

Result<Meta::View> Meta::lookup(std::span<const Key> keys, bool is_use,
                                const CallContext& context) const {
  pb::Request request = request_about(instance_->digest(), keys);
  request.mutable_lookup()->set_is_use(is_use);
  Result<View> view = view_of(ask(request, context), keys.size());
  if (!view || !view->file_root.empty()) return view;
  if (Status status = compare_with_cache(keys, *view, context); !status) return status;
  return view;
}

Status Meta::compare_with_cache(std::span<const Key> keys, View& view,
                                const CallContext& context) const {
  const auto cache = open_cache();
  if (!*cache || keys.empty()) return cache.status();
  view.epoch = (*cache)->epoch->load();

  Options options = link_->options_for(context);
  std::vector<bool> skip;
  for (const KeyStatus key_status : view.key_statuses) {
    skip.push_back(key_status.state == State::writing || key_status.state == State::voided ||
                   instance_->specs_of(key_status.group).empty());
    if (instance_->groups() > 1) {
      options.groups.push_back(Instance::cache_group(skip.back() ? 0 : key_status.group));
    }
  }
  options.skip = std::move(skip);
  const Result<Report> held = Cache(*cache).match(keys, Query::batch(), options).wait();
  if (!held) return held.status();

  std::vector<std::size_t> unconfirmed;
  std::vector<Key> their_keys;
  for (std::size_t block = 0; block < keys.size(); ++block) {
    const bool is_confirmed = view.key_statuses[block].state == State::confirmed;
    if (is_confirmed && held->codes[block] == Code::miss) {
      view.lost[block] = true;
      view.key_statuses[block] = {};
    } else if (!is_confirmed && held->codes[block] == Code::ok) {
      unconfirmed.push_back(block);
      their_keys.push_back(keys[block]);
    }
  }
  if (unconfirmed.empty()) return {};
  pb::Request request = request_about(instance_->digest(), their_keys);
  request.mutable_confirm()->set_as_of(view.clock);
  const Result<View> confirmed = view_of(ask(request, context), their_keys.size());
  for (std::size_t i = 0; i < confirmed->key_statuses.size(); ++i) {
    view.key_statuses[unconfirmed[i]] = confirmed->key_statuses[i];
  }
  return confirmed.status();
}

/// Removes the keys from the cache. A removal involves every node and disk, so this first checks
/// that there is something to remove.
Status Meta::clear(std::span<const Key> keys, const CallContext& context) const {
  const auto cache = open_cache();
  if (!*cache || keys.empty()) return cache.status();
  const Result<Inspection> found = Cache(*cache).inspect(keys, link_->options_for(context)).wait();
  const auto is_absent = [](PartState state) { return state == PartState::absent; };
  if (!found || std::ranges::all_of(found->states, is_absent)) return found.status();
  return ignore_incomplete(Cache(*cache).remove(keys, link_->options_for(context)).wait());
}

Result<std::shared_ptr<detail::CacheState>> Meta::open_cache() const {
  const Result<ManagerLink::Blocks> blocks = link_->open(instance_);
  if (blocks) return blocks->cache;
  // In a cluster, a node with more room may have them, and this one could not remove them.
  const bool is_too_large =
      blocks.code() == Code::no_space && !link_->node().settings().cluster.is_set();
  if (is_too_large || !core::Shape::from(instance_->cache_spec())) return {Status(), nullptr};
  return blocks.status();
}

kv_cache_manager::ClientErrorCode meta_code(const Status& status) {
  using namespace kv_cache_manager;
  switch (status.code()) {
    case Code::invalid_argument:
      return ER_SERVICE_INVALID_ARGUMENT;
    case Code::sdk_timeout:
    case Code::unreachable:
    case Code::shut_down:
    case Code::bad_credential:
    case Code::incompatible:
      return ER_INVALID_GRPCSTATUS;
    default:
      const auto code = static_cast<ClientErrorCode>(status.code());
      const bool is_tairs = code >= ER_SERVICE_INTERNAL_ERROR && code <= ER_SERVICE_NOT_LEADER;
      return status || is_tairs ? code : ER_SERVICE_INTERNAL_ERROR;
  }
}

}  // namespace kvactor::tair
