#include "actors/base/pool_lease.hpp"

#include "actors/base/actor.hpp"

namespace kvactor::actors {

PoolLease::~PoolLease() {
  if (id_ != 0) send_from_destructor([this] { tell(storage_, messages::release_of(id_)); });
}

}  // namespace kvactor::actors
