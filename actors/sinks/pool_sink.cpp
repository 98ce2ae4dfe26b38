#include "actors/sinks/sinks.hpp"
#include "actors/sinks/slot_writer.hpp"

namespace kvactor::actors {
namespace {

/// Hands each filled window to the write session, which publishes it or keeps it until its finish.
class PoolSink final : public core::Sink {
 public:
  PoolSink(Transfer& transfer, core::Assignment& assignment)
      : transfer_(transfer), writer_(transfer, assignment, transfer.request().session.has_value()) {
    if (transfer.route().pool_bytes == 0) {
      transfer.explain({Code::no_space, "there is no pool (memory.size is 0), and no cluster"});
    }
  }

  void start() override { writer_.start(); }

  void copied(core::Piece piece) override {
    pb::Filled filled = writer_.describe(piece.grant);
    filled.set_lease(writer_.take_lease()->detach());
    transfer_.ask(transfer_.route().session, std::move(filled),
                  [this](pb::Codes& answer) { writer_.committed(answer); });
  }

 private:
  Transfer& transfer_;
  SlotWriter writer_;
};

}  // namespace

std::unique_ptr<core::Sink> pool_sink(Transfer& transfer, core::Assignment& assignment) {
  return std::make_unique<PoolSink>(transfer, assignment);
}

}  // namespace kvactor::actors
