#include "tests/soak/buffer.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <utility>

#include <fmt/format.h>

namespace kvactor::soak {
namespace {

constexpr std::byte poison{0xEE};
constexpr std::size_t max_gap_bytes = 64;

enum class Form : std::uint8_t { contiguous, segments, pages };

}  // namespace

Buffer::Buffer(Engine& engine, std::size_t model)
    : engine_(engine), model_(model), expected_(models.at(model).layer_bytes) {
  const Model& shape = models.at(model);
  const std::size_t layers = shape.max_blocks * shape.parts * shape.layers;
  memory_.assign(layers * (shape.layer_bytes + max_gap_bytes) + 2 * max_gap_bytes, poison);
}

void Buffer::reclaim() {
  is_lent_.wait(true);
  if (memory_[0] == poison && std::memcmp(memory_.data(), &memory_[1], used_bytes_) == 0) return;
  const auto touched = std::ranges::find_if(memory_, [](std::byte each) { return each != poison; });
  violate(
      fmt::format("a buffer was written after its {} had completed, or outside its segments: "
                  "cache {}, offset {}",
                  is_load_ ? "load" : "save", models.at(model_).name, touched - memory_.begin()));
}

Buffers Buffer::for_load(Random& random, std::vector<Key> keys, Options& options) {
  draw_blocks(random, keys.size(), options);
  return for_whole_load(random, std::move(keys), options);
}

Buffers Buffer::for_whole_load(Random& random, std::vector<Key> keys, const Options& options) {
  is_load_ = true;
  return lay_out(random, std::move(keys), options);
}

Buffers Buffer::for_save(Random& random, std::vector<Key> keys, Options& options) {
  draw_blocks(random, keys.size(), options);
  return for_write(random, std::move(keys), options);
}

Buffers Buffer::for_write(Random& random, std::vector<Key> keys, const Options& options) {
  is_load_ = false;
  Buffers buffers = lay_out(random, std::move(keys), options);
  for (const Piece& piece : pieces_) {
    fill_layer(piece.bytes, model_, keys_[piece.block], piece.layer);
  }
  return buffers;
}

void Buffer::draw_blocks(Random& random, std::size_t blocks, Options& options) const {
  const std::uint64_t draw = random.below(10);
  if (draw == 0) options.skip = Mask::first(random.below(blocks + 1));
  if (draw == 1) options.parts = {"tp" + std::to_string(random.below(models.at(model_).parts))};
  if (draw == 2) {
    std::vector<bool> flags(blocks);
    std::generate(flags.begin(), flags.end(), [&] { return random.below(3) == 0; });
    options.skip = std::move(flags);
  }
  if (draw == 3) {
    options.groups.resize(blocks);
    for (std::string& group : options.groups) group = random.below(2) == 0 ? "tp0" : "all";
  }
}

Buffers Buffer::lay_out(Random& random, std::vector<Key> keys, const Options& options) {
  const Model& model = models.at(model_);
  const auto form = static_cast<Form>(random.below(3));
  const bool is_one_part = !options.parts.empty();
  const std::size_t first_layer = is_one_part && options.parts[0] == "tp1" ? model.layers : 0;
  const std::size_t layers = is_one_part ? model.layers : model.parts * model.layers;
  const std::size_t step_bytes =
      model.layer_bytes + (form == Form::contiguous ? 0 : random.below(max_gap_bytes));
  const std::size_t page_bytes = layers * step_bytes;
  const bool leaves_one_out = is_load_ && form != Form::contiguous && random.below(4) == 0;
  const std::size_t left_out = leaves_one_out ? random.below(layers) : layers;
  std::byte* const base = &memory_[random.below(max_gap_bytes)];

  keys_ = std::move(keys);
  used_bytes_ = keys_.size() * page_bytes + max_gap_bytes;
  is_lent_ = true;
  std::vector<std::size_t> pages(keys_.size());
  std::iota(pages.begin(), pages.end(), 0);
  if (form == Form::pages) std::ranges::reverse(pages);

  pieces_.clear();
  Buffers listed;
  for (std::size_t block = 0; block < keys_.size(); ++block) {
    const bool has_one_part = !options.groups.empty() && options.groups[block] == "tp0";
    std::vector<Segment> segments;
    for (std::size_t layer = 0; layer < layers; ++layer) {
      const std::span bytes(base + pages[block] * page_bytes + layer * step_bytes,
                            model.layer_bytes);
      segments.push_back({bytes.data(), bytes.size(), {}, layer == left_out});
      if (layer == left_out || options.skip.contains(block)) continue;
      if (!has_one_part || layer < model.layers) {
        pieces_.push_back({block, first_layer + layer, bytes});
      }
    }
    listed.add_block(segments);
  }
  if (form == Form::segments) return listed;
  if (form == Form::contiguous) return Buffers::contiguous(base, keys_.size(), page_bytes);
  std::vector<Region> regions;
  regions.reserve(layers);
  for (std::size_t layer = 0; layer < layers; ++layer) {
    regions.push_back(
        {base + layer * step_bytes, page_bytes, model.layer_bytes, {}, layer == left_out});
  }
  return PagedLayout(std::move(regions), pages.size()).select(pages);
}

std::optional<std::size_t> Buffer::compare(const Piece& piece) {
  fill_layer(expected_, model_, keys_[piece.block], piece.layer);
  if (std::memcmp(piece.bytes.data(), expected_.data(), expected_.size()) == 0) return std::nullopt;
  return std::ranges::mismatch(expected_, piece.bytes).in1 - expected_.begin();
}

void Buffer::note_layer(std::uint32_t layer) {
  for (Piece& piece : pieces_) {
    if (piece.layer % models.at(model_).layers > layer) continue;
    piece.was_announced_wrong = compare(piece).has_value();
  }
}

void Buffer::release(std::span<const Code> codes) {
  if (engine_.plant == Plant::wrong_byte && is_load_ && !pieces_.empty()) {
    pieces_.back().bytes.back() ^= std::byte{1};
  }
  for (const Piece& piece : pieces_) {
    if (is_load_ && !codes.empty() && codes[piece.block] == Code::ok) {
      if (const auto wrong = compare(piece); wrong || piece.was_announced_wrong) {
        const Key& key = keys_[piece.block];
        violate(fmt::format("a wrong byte was loaded: cache {}, key {:016x}{:016x}, layer {}, {}",
                            models.at(model_).name, key.high, key.low, piece.layer,
                            wrong ? fmt::format("offset {}", *wrong) : "when it was announced"));
      }
      engine_.board.add(Figure::checked_bytes, piece.bytes.size());
    }
    std::memset(piece.bytes.data(), static_cast<int>(poison), piece.bytes.size());
  }
  if (is_load_) engine_.board.add(Figure::checked_blocks, std::ranges::count(codes, Code::ok));
  if (engine_.plant == Plant::late_write && !pieces_.empty()) pieces_.back().bytes.back() = {};
  is_lent_ = false;
  is_lent_.notify_one();
}

}  // namespace kvactor::soak
