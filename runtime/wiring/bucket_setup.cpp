#include "runtime/wiring/bucket_setup.hpp"

#include <string_view>

#include "backends/store/folder_bucket.hpp"
#include "core/model/refusal.hpp"

namespace kvactor::detail {

Result<std::shared_ptr<core::store::Bucket>> open_bucket(const config::Settings& settings) {
  constexpr std::string_view file_scheme = "file://";
  const std::string& url = *settings.store.url;
  if (!url.starts_with(file_scheme)) {
    return Status(Code::invalid_config, "store.url: this build has only stores in folders");
  }
  auto bucket = backends::store::open_folder_bucket(url.substr(file_scheme.size()));
  if (bucket) return bucket;
  return core::refuse(bucket.code(), "store.url \"{}\": {}", url, bucket.message());
}

}  // namespace kvactor::detail
