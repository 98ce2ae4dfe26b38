#!/usr/bin/env bash
# planted.sh [NAME...]: plants each bug in a copy of the sources, and says how soon the simulator
# catches it. It fails if one gets through.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../scripts/common.sh"

most_seeds=20000

# Four lines each: the name, the file, a text that it has once, and what takes its place.
bugs=(
  no-pin core/pool/pool.cpp
  '  return lease_pinned(id, std::move(whole), std::move(entries));'
  'Grant grant = lease_pinned(id, std::move(whole), std::move(entries)); release(id); return grant;'

  no-disk-checksum core/disk/read/reader.cpp
  '} else if (member.is_intact) {'
  '} else if (!has_failed) {'

  no-link-checksum core/link/receiver.cpp
  'return disk::checksum(piece) == sum;'
  'return disk::checksum(piece) == sum || true;'

  copy-after-completion core/copy/copy_job.cpp
  '  released_ = std::move(released);'
  'released();'

  publish-before-copy actors/transfer/transfer.cpp
  'start_copy(*wanted);'
  '{ start_copy(*wanted); if (request_.direction == core::Direction::save && !route().deposits()) {
     copies_.erase(wanted->id); plan_.copied(wanted->id); } }'

  lost-credit runtime/operation/gate.cpp
  '} else if (live.credit) {'
  '} else if (live.credit && live.deadline > now()) {'

  stale-generation core/pool/slab_allocator.cpp
  'generations_.raise(slot);'
  ''

  no-version-check core/shared_index/small_load.cpp
  'if (!view.is_unchanged(located)) return std::nullopt;'
  ''

  no-check-without-loan actors/sources/neighbour_source.cpp
  'const bool is_intact = slots_->is_intact();'
  'const bool is_intact = true;'

  early-reuse-of-grant actors/cluster/grantor.cpp
  'write->is_filling() ? close_session(*write) :'
  'false ? close_session(*write) :'

  double-completion runtime/operation/operation_state.cpp
  $'if (result_) return;\n  std::vector<Callback> callbacks'
  'std::vector<Callback> callbacks'

  resurrected-remove core/storage/storage.cpp
  'if (disk_) disk_->remove(cache, items);'
  'if (disk_) disk_->remove(cache, items.first(0));'

  returning-disk-behind core/disk/members/caches.cpp
  'missed.drops_all ? drop(disk, cache, open) : disk.catalog().remove(cache, missed.removed);'
  'if (missed.drops_all) drop(disk, cache, open);'

  debt-not-recorded core/disk/members/debts.cpp
  'label_.debts[pending.debt] = {disk, owed};'
  'label_.debts[pending.debt] = {0, owed};'

  missed-removal core/cluster/history.cpp
  'catchup.removed.insert(catchup.removed.end(), missed.items.begin(), missed.items.end());'
  'if (leaders.removals.size() == 1) catchup.removed = missed.items;'

  holder-behind actors/cluster/follower.cpp
  '!history_.includes({at.epoch(), at.epoch_id()}, {at.count(), at.id()})'
  '!history_.includes({at.epoch(), at.epoch_id()}, {at.count(), at.id()}) && false'

  copy-reserved-late actors/links/link_read.cpp
  'keep_copy(*payload, *lease);'
  '{ if (true) {
     tell(cluster().cache->session, messages::abort_of(terms_.copies));
     auto begin = messages::make<pb::Begin>(request().owner->context(), payload->slots.items);
     begin.set_write(member().fresh_id()); begin.set_epoch(request().epoch); begin.set_is_local(true);
     begin.mutable_open()->set_expiry_ns(member().timeout.count());
     step(cluster().cache->session, begin, [=, this, write = begin.write()](pb::Codes&) {
       auto filled = messages::make<pb::Filled>({}, payload->slots.items);
       filled.set_write(write); filled.set_lease(lease->detach());
       step(cluster().cache->session, filled, [](pb::Codes&) {}); });
   } else keep_copy(*payload, *lease); }'

  copy-outlives-purge actors/cluster/follower.cpp
  'core::batch_items, add, true)'
  'core::batch_items, add, false)'

  own-removal-read-back actors/cluster/follower.cpp
  'if (!owed_.is_empty() || !later->empty()) {'
  'if (false || !later->empty()) {'

  long-grace actors/cluster/peer.cpp
  'ended.mapped().sent + timeout_'
  'ended.mapped().sent + (true ? 2 : 1) * timeout_'

  forgotten-grace actors/cluster/recorder.cpp
  'pools_->serving.inherit(*recorded, pools_->inherited_until);'
  ''

  forgotten-disk core/cluster/archive.cpp
  'disks.merge(recorded);'
  ''

  disk-not-awaited core/cluster/disk_list.cpp
  'if (is_away(id, entry, present)) places.push_back(entry.place);'
  'if (is_away(id, entry, present) && present.empty()) places.push_back(entry.place);'

  unannounced-eviction actors/cluster/member_lookup.cpp
  $'forget(notice);\n    follower_.announce();'
  'forget(notice);'

  no-sync core/disk/io/file_tasks.cpp
  'to_sync[step].error = to_sync[step].file->sync();'
  ''

  late-timer runtime/operation/gate.cpp
  'hooks_.set_timer(*when);'
  'hooks_.set_timer(*when + std::chrono::milliseconds(1));'

  no-store-checksum core/store/range.cpp
  'checksums_of(memory_at(i)) == range[i].part().descriptor.checksums'
  'true'

  late-object-counts core/store/index.cpp
  'log.has_removed({part.key, part.part}, object->name.position)'
  'log.has_removed({part.key, part.part}, log.end())'

  old-listing actors/store/state.cpp
  'now() < *cache.listed_at + store_listing_lifetime'
  'true'

  upload-before-applying actors/store/uploads.cpp
  'cache.has_applied_log()'
  'true'

  marker-of-another core/store/markers.cpp
  'status.ok() && found == wanted'
  'status.ok()'

  damaged-marker-ignored core/store/removal_log.cpp
  'raise_floor(position.count)'
  'raise_floor(0)'

  store-outgrows actors/store/survey.cpp
  'recorded != 0 ? recorded : state_.setup.size_bytes'
  'recorded != 0 ? 2 * recorded : state_.setup.size_bytes'
)

need_packages "${test_packages[@]}" git rsync
copy=$root/build/planted
mkdir -p "$copy"
# By content, so that only what has changed, or what a bug was left in, is built again.
git -C "$root" ls-files -z --cached --others --exclude-standard |
  rsync --from0 --files-from=- --checksum --ignore-missing-args --links "$root" "$copy"
root=$copy
configure release -DCMAKE_BUILD_TYPE=Release -DKVACTOR_BUNDLE=OFF -DKVACTOR_WERROR="${KVACTOR_WERROR:-OFF}"

for name in "$@"; do
  [[ " ${bugs[*]} " == *" $name "* ]] || refuse "there is no planted bug named '$name'"
done

sim=("$copy/build/release/bin/kvactor_sim" --jobs 1)

missed=()
for ((at = 0; at < ${#bugs[@]}; at += 4)); do
  name=${bugs[at]} file=$copy/${bugs[at + 1]} old=${bugs[at + 2]}
  [[ $# == 0 || " $* " == *" $name "* ]] || continue
  text=$(<"$file")
  [[ $text == *"$old"* && ${text#*"$old"} != *"$old"* ]] ||
    fail "$name: ${bugs[at + 1]} must have this once: $old"
  printf '%s\n' "${text/"$old"/"${bugs[at + 3]}"}" >"$file"
  build release kvactor_sim 2>"$copy/log" || fail "$name does not build: see $copy/log"
  printf '%s\n' "$text" >"$file"
  # One job, so that the first seed that fails is the one reported.
  report=$("${sim[@]}" --seeds $most_seeds 2>&1) || true
  if ! report=$(grep -m 1 '^seed ' <<<"$report"); then
    missed+=("$name")
    report="seed -: not caught in $most_seeds seeds"
  fi
  printf '%-24s%s\n' "$name" "$report"
done
((${#missed[@]} == 0)) || fail "the simulator has missed: ${missed[*]}"
