#include "runtime/wiring/bucket_setup.hpp"

#include <string_view>

#include "backends/store/folder_bucket.hpp"
#include "backends/store/s3/bucket.hpp"
#include "core/model/refusal.hpp"
#include "runtime/config/backend_table.hpp"

namespace kvactor::detail {
namespace {

backends::store::s3::Options s3_options(const config::Settings& settings) {
  const config::ObjParameters obj = config::obj_parameters(settings.backends);
  return {.url = settings.store.url.value_or(""),
          .endpoint = settings.store.endpoint,
          .region = settings.store.region,
          .uses_virtual_addressing = obj.uses_virtual_addressing,
          .ca_bundle = {obj.ca_bundle, "backends.OBJ.ca_bundle"},
          .keys = {obj.access_key, obj.secret_key, obj.session_token, "backends.OBJ"},
          .variables = backends::store::aws::process_variables()};
}

}  // namespace

Result<std::shared_ptr<core::store::Bucket>> open_bucket(const config::Settings& settings) {
  constexpr std::string_view file_scheme = "file://";
  const std::string url = settings.store.url.value_or("");
  if (url.starts_with(file_scheme)) {
    return backends::store::open_folder_bucket(url.substr(file_scheme.size()));
  }
  auto bucket = backends::store::s3::open_bucket(s3_options(settings));
  if (bucket) return bucket;
  return core::refuse(bucket.code(), "store.url \"{}\": {}", url, bucket.message());
}

}  // namespace kvactor::detail
