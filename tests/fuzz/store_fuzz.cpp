// What a node reads from its store. An input is a kind, and then a name, a marker, the steps that
// make a log of markers, or the records of a manifest. Markers and cells are sealed here, since no
// mutation would find a checksum.

#include <array>

#include "core/disk/fields.hpp"
#include "core/model/keys.hpp"
#include "core/store/index.hpp"
#include "core/store/markers.hpp"
#include "core/store/range.hpp"
#include "tests/fuzz/fuzz.hpp"
#include "tests/support/sim_bucket.hpp"

namespace kvactor::fuzz {
namespace {

using namespace core::store;

enum class Subject : std::uint8_t { name, marker, log, manifest, count };

constexpr Key identity{1, 2};
constexpr std::array<std::uint64_t, 2> part_bytes{100, 70'000};

void put(test::SimBucket& bucket, const char* folder, const std::string& name,
         std::span<const std::byte> bytes) {
  bucket.objects[folder + ("/" + name)].assign(bytes.begin(), bytes.end());
}

void run_name(std::string_view text) {
  const std::optional<ObjectName> object = ObjectName::parse(text);
  const std::optional<MarkerName> marker = MarkerName::parse(text);
  FUZZ_CHECK(!object || (object->text() == text && !marker));
  FUZZ_CHECK(!marker || (marker->text() == text && marker->number != 0));
}

/// A cluster gets from the start of the log to its end, and a summary says the same as the log.
void check_log(const RemovalLog& log) {
  const Position end = log.end();
  FUZZ_CHECK(log.floor() <= end.count);
  for (Position at; at.count != end.count;) {
    const RemovalLog::Step step = log.step_from(at, part_bytes.size());
    FUZZ_CHECK(step.to.count > at.count && log.reaches(step.to));
    for (const core::Item& item : step.items) {
      FUZZ_CHECK(item.part < part_bytes.size() && log.has_removed(PartKey(item), at));
    }
    at = step.to;
  }
  if (end.count == 0) return;
  const std::string bytes = log.summary(identity, end.count).encode();
  const std::optional<Marker> summary = Marker::decode(bytes, {identity, end.count, true});
  FUZZ_CHECK(summary.has_value());
  RemovalLog again;
  again.add(*summary);
  FUZZ_CHECK(again.summary(identity, end.count).encode() == bytes);
}

void run_marker(Input& input) {
  const MarkerName name{identity, 1U + input.take()};
  (void)Marker::decode(input.rest(), name);
  const auto marker = Marker::decode(core::disk::sealed(std::string(input.rest())), name);
  if (!marker) return;
  RemovalLog log;
  log.add(*marker);
  check_log(log);
}

/// An object of a log in few bytes, or its deletion.
struct MarkerSketch {
  std::uint8_t number = 0;
  std::uint8_t log = 0;
  std::uint8_t floor = 0;
  std::uint8_t key = 0;
  /// From the lowest bit up: a summary, damaged, deleted, and a reading follows.
  std::uint8_t flags = 0;
};

/// Whatever has become of the objects, the log can be read, and the next removal holds for all.
void run_log(Input& input) {
  test::SimBucket bucket;
  KnownLogs logs{{identity, {}}};
  for (int step = 0; step < 40 && !input.empty(); ++step) {
    const auto sketch = input.take<MarkerSketch>();
    const MarkerName name{identity, 1U + sketch.number % 16U, (sketch.flags & 1U) != 0};
    const auto items = std::make_shared<std::vector<core::Item>>(
        1, core::Item{{0, sketch.key / 4U}, sketch.key % 4U});
    std::string bytes =
        Marker{identity, {name.number, sketch.log % 4U}, sketch.floor, 0, {{name.number, items}}}
            .encode();
    if ((sketch.flags & 2U) != 0) bytes.resize(sketch.key % bytes.size());
    put(bucket, markers_folder, name.text(), std::as_bytes(std::span(bytes)));
    if ((sketch.flags & 4U) != 0) (void)bucket.erase(markers_folder, name.text(), {});
    if ((sketch.flags & 8U) == 0) continue;
    logs[identity].is_in_doubt = true;
    FUZZ_CHECK(read_logs(bucket, logs, {}).ok());
    check_log(*logs[identity].log);
  }
  KnownLogs writer{{identity, {.is_in_doubt = true}}};
  const core::Item item{{9, 9}};
  FUZZ_CHECK(append_marker(bucket, writer, identity, {item}, 5, {}).ok());
  KnownLogs reader{{identity, {}}};
  FUZZ_CHECK(read_logs(bucket, reader, {}).ok());
  check_log(*reader[identity].log);
  FUZZ_CHECK(reader[identity].log->has_removed(PartKey(item), {}));
}

struct PartSketch {
  std::uint64_t offset = 0;
  std::uint32_t size_bytes = 0;
  std::uint8_t key = 0;
  std::uint8_t part = 0;
  std::uint8_t is_foreign = 0;
  /// Unless it is 0, the byte at this place in the record's first cell is changed.
  std::uint8_t damage = 0;
};

/// Each part that a manifest gives lies within its object, and can be indexed and read.
void run_manifest(Input& input) {
  const std::uint64_t data_bytes = input.take<std::uint32_t>() % 200'000;
  const ObjectName name{.identity = identity, .position = {}, .cells = input.take()};
  std::vector<core::disk::Cell> cells;
  while (!input.empty() && cells.size() < name.cells) {
    const auto sketch = input.take<PartSketch>();
    StoredPart part{{0, sketch.key}, sketch.part, sketch.offset};
    part.descriptor.size_bytes = std::max(sketch.size_bytes % 1'000'000, 1U);
    part.descriptor.checksums.resize(part.descriptor.pieces());
    const std::size_t first = cells.size();
    core::disk::append_record(cells, core::digest(name.text()).high,
                              {sketch.is_foreign == 1 ? Key() : identity, {}, part});
    const auto head = std::as_writable_bytes(std::span(&cells[first], 1));
    if (sketch.damage != 0) head[sketch.damage % head.size()] ^= std::byte{0x80};
  }
  test::SimBucket bucket;
  put(bucket, blocks_folder, name.text(), std::as_bytes(std::span(cells)));
  std::vector<std::byte>& bytes = bucket.objects.begin()->second;
  bytes.resize(bytes.size() + data_bytes);

  const Result<Manifest> manifest = read_manifest(bucket, name, bytes.size(), part_bytes, {});
  FUZZ_CHECK(manifest.ok());
  const ObjectPointer& object = manifest->object;
  Index index(part_bytes.size());
  index.add(object, {});
  std::vector<Location> found;
  for (std::uint32_t record = 0; record < object->parts.size(); ++record) {
    const StoredPart& part = object->parts[record];
    FUZZ_CHECK(part.part < part_bytes.size() && part.offset < bytes.size());
    FUZZ_CHECK(part.descriptor.size_bytes == part_bytes[part.part]);
    FUZZ_CHECK(object->manifest_bytes() + part.offset + part_bytes[part.part] <= bytes.size());
    if (index.find({part.key, part.part}) == Location{object, record})
      found.push_back({object, record});
  }
  FUZZ_CHECK(found.size() == index.size());
  std::size_t planned = 0;
  for (const Range& range : plan_ranges(found, {100'000, 400'000, 8})) {
    planned += range.size();
    for (std::size_t i = 1; i < range.size(); ++i) {
      const StoredPart& before = range[i - 1].part();
      FUZZ_CHECK(before.offset + before.descriptor.size_bytes <= range[i].part().offset);
    }
  }
  FUZZ_CHECK(planned == found.size());
  index.erase(name);
  FUZZ_CHECK(index.size() == 0);
}

}  // namespace

std::vector<std::string> seeds() {
  const auto items = std::make_shared<std::vector<core::Item>>(2, core::Item{{3, 4}, 1});
  std::string marker = Marker{identity, {4, 7}, 1, 0, {{2, items}, {4, items}}}.encode();
  marker.resize(marker.size() - sizeof(core::disk::Word));
  return {
      bytes_of(Subject::name) + ObjectName{1, 2, identity, {3, 4}, 5, 6}.text(),
      bytes_of(Subject::name) + MarkerName{identity, 3}.text(),
      bytes_of(Subject::name) + MarkerName{identity, 3, true}.text(),
      bytes_of(Subject::marker, std::uint8_t{3}) + marker,
      bytes_of(Subject::log, MarkerSketch{0, 2, 0, 1, 8}, MarkerSketch{1, 2, 0, 4, 1},
               MarkerSketch{2, 2, 0, 8, 2}, MarkerSketch{4, 2, 0, 9, 8}),
      bytes_of(Subject::manifest, std::uint32_t{70'200}, std::uint8_t{3}, PartSketch{0, 100, 1, 0},
               PartSketch{100, 70'000, 1, 1}, PartSketch{70'100, 100, 2, 0})};
}

void run(std::string_view input) {
  Input fields(input);
  switch (static_cast<Subject>(fields.take() % static_cast<int>(Subject::count))) {
    case Subject::name:
      return run_name(fields.rest());
    case Subject::marker:
      return run_marker(fields);
    case Subject::log:
      return run_log(fields);
    default:
      return run_manifest(fields);
  }
}

}  // namespace kvactor::fuzz
