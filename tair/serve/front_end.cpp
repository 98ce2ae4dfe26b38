#include "tair/serve/front_end.hpp"

#include "app/input/configuration.hpp"
#include "tair/meta/manager_link.hpp"
#include "tair/serve/http_api.hpp"

namespace kvactor::tair {

app::FrontEnd start_front_end(const config::Settings& settings,
                              const std::optional<app::FileStorage>& files) {
  std::shared_ptr<const FileFolder> folder;
  if (files) folder = app::accepted(FileFolder::open(files->folder, files->size_bytes));
  const std::shared_ptr<ManagerLink> link = app::accepted(ManagerLink::start(settings, folder));
  app::FrontEnd front_end{.node = {link, &link->node()}, .api = make_http_api(link)};
  if (folder) front_end.files = {folder->root(), folder->size_bytes()};
  return front_end;
}

}  // namespace kvactor::tair
