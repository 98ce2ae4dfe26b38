#include "tair/manager/manager_files.hpp"

#include <optional>

#include "actors/base/actor.hpp"
#include "tair/errors/log.hpp"

namespace kvactor::tair {
namespace {

class ManagerFiles final : public actors::Actor<ManagerFilesActor> {
 public:
  ManagerFiles(caf::actor_config& config, std::shared_ptr<const FileFolder> folder)
      : Actor(config, "manager_files"), folder_(std::move(folder)) {}

  Status on(const DeleteFiles& request) {
    for (const FilePlace& file : request.files) log_failure("a block stays", folder_->erase(file));
    return {};
  }

  ListedFiles on(const ListFiles& /*request*/) {
    if (!walk_) walk_.emplace(*folder_);
    std::vector<FilePlace> files = walk_->next();
    if (walk_->has_ended()) walk_.reset();
    return {std::move(files), walk_.has_value()};
  }

 private:
  void on_exit() override {
    walk_.reset();
    folder_ = nullptr;
  }

  std::shared_ptr<const FileFolder> folder_;
  std::optional<FileFolder::Walk> walk_;
};

}  // namespace

ManagerFilesActor spawn_manager_files(caf::actor_system& system, actors::Placement placement,
                                      std::shared_ptr<const FileFolder> folder) {
  return actors::spawn<ManagerFiles>(system, placement, std::move(folder));
}

}  // namespace kvactor::tair
