#include "actors/base/lent_thread.hpp"

#include <utility>

#include <caf/actor_system.hpp>
#include <caf/scheduler/abstract_coordinator.hpp>

namespace kvactor::actors {
namespace {

thread_local LentThread* innermost_lent_thread = nullptr;

}  // namespace

LentThread::LentThread(caf::actor_system& system, int turns)
    : execution_unit(&system),
      outer_(std::exchange(innermost_lent_thread, this)),
      turns_left_(turns) {}

LentThread::~LentThread() {
  while (!woken_.empty()) {
    caf::resumable* job = woken_.front();
    woken_.pop_front();
    if (job->resume(this, 1) == caf::resumable::resume_later) {
      exec_later(job);
    } else {
      intrusive_ptr_release(job);
    }
  }
  innermost_lent_thread = outer_;
}

bool LentThread::takes(const caf::actor_system& system, caf::resumable* job) {
  LentThread* const here = innermost_lent_thread;
  if (here == nullptr || here->turns_left_ == 0 || &here->system() != &system) return false;
  here->woken_.push_back(job);
  --here->turns_left_;
  return true;
}

void LentThread::exec_later(caf::resumable* job) {
  system().scheduler().enqueue(job);
}

}  // namespace kvactor::actors
