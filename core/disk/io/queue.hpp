#pragma once

#include <memory>

// The disk tier's protocol. The tier never blocks: it describes each piece of work as a `PartIo` or
// a `FileTask` and submits it to a queue. The same object comes back with its results filled in.

namespace kvactor::core::disk {

class PartIo;
struct FileTask;

/// The way back from a queue to the tier. Any thread may post. The tier's owner then passes the
/// work to `Tier::finished` on its own thread.
class Completions {
 public:
  virtual ~Completions() = default;

  virtual void post(std::shared_ptr<PartIo> io) = 0;
  virtual void post(std::shared_ptr<FileTask> task) = 0;
};

/// Does the tier's blocking work on other threads. It holds `completions` until it has posted the
/// work there.
class Queue {
 public:
  virtual ~Queue() = default;

  virtual void submit(std::shared_ptr<PartIo> io, std::shared_ptr<Completions> completions) = 0;
  /// However long a task takes, it holds up no `PartIo`.
  virtual void submit(std::shared_ptr<FileTask> task, std::shared_ptr<Completions> completions) = 0;
};

}  // namespace kvactor::core::disk
