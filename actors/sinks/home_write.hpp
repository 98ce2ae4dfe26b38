#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "actors/cluster/member.hpp"
#include "actors/transfer/transfer.hpp"

namespace kvactor::actors {

/// Some items of a save or a write, on their way to the home that grants slots for them. This class
/// reads the home's answers. How the bytes get there depends on where the home is.
class HomeWrite {
 public:
  /// `retry` has the items for another home to try, if this one was lost before it granted
  /// anything.
  using Ended = std::function<void(const Status& status, std::vector<core::Item> retry)>;

  struct Setup {
    Transfer& transfer;
    core::Assignment& assignment;
    core::cluster::Profile home;
    std::vector<core::Item> items;
    /// When the home may give the items' reservations up.
    core::Time expiry;
    /// It is called once. After a success, no answer is outstanding.
    Ended ended;
  };

  HomeWrite(const HomeWrite&) = delete;
  HomeWrite& operator=(const HomeWrite&) = delete;
  virtual ~HomeWrite() = default;

  virtual void start() = 0;
  /// See `core::Provider::copied`.
  virtual void copied(core::Piece piece) = 0;

 protected:
  explicit HomeWrite(Setup setup);

  [[nodiscard]] pb::Context to_home() const;
  [[nodiscard]] pb::AskSlots terms() const;
  /// Settles what an answer settles. Afterwards `window` has the items that are to be filled next,
  /// and with none the write is over.
  Status take(const pb::Granted& answer);
  void end(const Status& status);

  [[nodiscard]] std::span<const core::Item> unwritten() const { return unwritten_; }
  [[nodiscard]] std::span<const core::Item> window() const {
    return unwritten().first(window_items_);
  }
  [[nodiscard]] const core::cluster::Profile& home() const { return home_; }
  [[nodiscard]] Transfer& transfer() const { return transfer_; }
  [[nodiscard]] core::Assignment& assignment() const { return assignment_; }
  [[nodiscard]] const ClusterRoute& cluster() const { return *transfer_.route().cluster; }

 private:
  Transfer& transfer_;
  core::Assignment& assignment_;
  const core::cluster::Profile home_;
  const core::Time expiry_;
  Ended ended_;
  std::vector<core::Item> unwritten_;
  /// 0 until the home has granted slots.
  std::size_t window_items_ = 0;
};

/// The caller's buffers are copied straight into the slots of a home on this host.
std::unique_ptr<HomeWrite> neighbour_write(HomeWrite::Setup setup,
                                           core::shared_index::MappedPool pool);
/// They are sent over a link to a home on another.
std::unique_ptr<HomeWrite> link_write(HomeWrite::Setup setup);

}  // namespace kvactor::actors
