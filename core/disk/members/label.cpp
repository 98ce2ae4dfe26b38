#include "core/disk/members/label.hpp"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <ranges>
#include <string>
#include <string_view>
#include <utility>

#include <absl/strings/numbers.h>
#include <fmt/format.h>

#include "core/devices/system_error.hpp"
#include "core/disk/fields.hpp"
#include "core/disk/io/pages.hpp"

namespace kvactor::core::disk {
namespace {

constexpr std::string_view label_prefix = "kvactor-label-1-";
constexpr std::uint64_t max_label_bytes = 16_MiB;

std::string label_name(std::uint64_t number) {
  return fmt::format("{}{:012}", label_prefix, number);
}

/// The numbers of the folder's copies, the newest first.
Result<std::vector<std::uint64_t>> label_numbers(Folder& folder) {
  const Result<std::vector<std::string>> names = folder.list();
  if (!names) return names.status();
  std::vector<std::uint64_t> numbers;
  for (const std::string& name : *names) {
    std::uint64_t number = 0;
    if (name.starts_with(label_prefix) &&
        absl::SimpleAtoi(name.substr(label_prefix.size()), &number) && number < max_regions_ever &&
        name == label_name(number)) {
      numbers.push_back(number);
    }
  }
  std::ranges::sort(numbers, std::greater());
  return numbers;
}

/// The fields are padded so that they fill whole pages with their checksum, as direct I/O needs.
std::string encode_label(const LabelFile& file) {
  const auto& [members, debts, paid] = file.label;
  std::string bytes;
  put(bytes, {file.own_id, file.tier_id, members.entries.size(), debts.size(), paid.size()});
  for (const auto& [id, entry] : members.entries) {
    put(bytes, {id, entry.version, entry.is_forgotten ? 1U : 0U, entry.place.size()});
    bytes += entry.place;
  }
  for (const auto& [id, debt] : debts)
    put(bytes, {id, debt.disk, debt.identity.high, debt.identity.low});
  for (const std::uint64_t id : paid) put(bytes, {id});
  bytes.resize(round_up(bytes.size() + sizeof(Word), page_bytes) - sizeof(Word));
  return sealed(std::move(bytes));
}

std::optional<LabelFile> decode_label(std::string_view bytes) {
  FieldReader fields(bytes);
  LabelFile file{fields.word(), fields.word(), {}};
  const Word members = fields.word();
  const Word debts = fields.word();
  const Word paid = fields.word();
  for (Word i = 0; i < members && fields.is_sound(); ++i) {
    cluster::DiskList::Entry& entry = file.label.members.entries[fields.word()];
    entry.version = fields.word();
    entry.is_forgotten = fields.word() != 0;
    entry.place = fields.text(fields.word());
  }
  for (Word i = 0; i < debts && fields.is_sound(); ++i) {
    Label::Debt& debt = file.label.debts[fields.word()];
    debt = {fields.word(), {fields.word(), fields.word()}};
  }
  for (Word i = 0; i < paid && fields.is_sound(); ++i) file.label.paid.push_back(fields.word());
  if (!fields.is_sound() || file.own_id == 0 || file.tier_id == 0) return std::nullopt;
  return file;
}

/// The file is read back, because a debt that the disk had silently lost would bring blocks back.
Errno write_durably(File& file, const std::string& bytes) {
  const Pages written(bytes.size());
  const Pages found(bytes.size());
  std::memcpy(written.bytes().data(), bytes.data(), bytes.size());
  Errno error = file.read_or_write(Access::write, 0, {written.bytes()});
  if (error == 0) error = file.read_or_write(Access::read, 0, {found.bytes()});
  if (error == end_of_file || (error == 0 && !std::ranges::equal(written.bytes(), found.bytes()))) {
    return EIO;
  }
  return error == 0 ? file.sync() : error;
}

}  // namespace

void Label::merge(const Label& other) {
  members.merge(other.members);
  debts.insert(other.debts.begin(), other.debts.end());
  for (const std::uint64_t id : paid) debts.erase(id);
  for (const std::uint64_t id : other.paid) pay(id);
}

void Label::pay(std::uint64_t debt) {
  debts.erase(debt);
  if (std::ranges::find(paid, debt) != paid.end()) return;
  if (paid.size() >= max_paid) paid.erase(paid.begin());
  paid.push_back(debt);
}

Result<std::optional<LabelFile>> read_label(Folder& folder) {
  const Result<std::vector<std::uint64_t>> numbers = label_numbers(folder);
  if (!numbers) return numbers.status();
  for (const std::uint64_t number : *numbers) {
    const std::string name = label_name(number);
    const Result<Folder::Opened> opened = folder.open(name);
    if (!opened) return opened.status();
    if (opened->size_bytes == 0 || opened->size_bytes > max_label_bytes) continue;
    const Pages pages(opened->size_bytes);
    Errno error = 0;
    for (int attempt = 0; attempt < attempts; ++attempt) {
      error = opened->file->read_or_write(Access::read, 0, {pages.bytes()});
      if (error != 0) continue;
      const std::span<std::byte> bytes = pages.bytes();
      auto file = decode_label({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
      if (file) return file;
    }
    if (error > 0) return refuse_errno(error, Code::file_io_error, "cannot read {}", name);
  }
  return std::optional<LabelFile>();
}

Errno write_label(Folder& folder, const LabelFile& file) {
  const Result<std::vector<std::uint64_t>> older = label_numbers(folder);
  if (!older) return EIO;
  const std::string name = label_name(older->empty() ? 1 : older->front() + 1);
  std::shared_ptr<File> created;
  Errno error = folder.create(name, created);
  if (error != 0) return error;
  error = write_durably(*created, encode_label(file));
  if (error == 0) error = folder.sync();
  if (error != 0) {
    folder.erase(name);
    return error;
  }
  for (const std::uint64_t number : *older) folder.erase(label_name(number));
  return 0;
}

}  // namespace kvactor::core::disk
