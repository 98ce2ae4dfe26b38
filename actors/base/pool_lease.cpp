#include "actors/base/pool_lease.hpp"

#include "actors/base/actor.hpp"

namespace kvactor::actors {

PoolLease::~PoolLease() {
  if (id_ != 0) tell_on_destruction(storage_, [this] { return messages::release_of(id_); });
}

}  // namespace kvactor::actors
