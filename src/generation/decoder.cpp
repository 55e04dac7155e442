#include "generation/decoder.h"

#include <cmath>
#include <cstring>
#include <numeric>

#include "base/interrupt.h"
#include "base/numbers.h"

// A beam that takes over another's history copies pages. An index of each token's beam would make attention
// gather its keys, and no longer stream them.

namespace strop::generation {
namespace {

/// A longer prompt is taken in chunks, which bounds the temporary memory and the wait for Ctrl-C.
constexpr int64_t tokens_of_a_chunk = 512;
constexpr int64_t shortest_chunk = 64;
/// A new cache has room for this many more tokens, or for half as many as it holds.
constexpr int64_t least_spare_tokens = 128;

int64_t common_length(const Tokens& a, const Tokens& b) {
  const size_t shorter = std::min(a.size(), b.size());
  if (shorter == 0 || std::memcmp(a.data(), b.data(), shorter * sizeof(int64_t)) == 0)
    return static_cast<int64_t>(shorter);
  return std::ranges::mismatch(a, b).in1 - a.begin();
}

bool holds(const Held& held, const TensorView& view) {
  return held.dtype == view.dtype && std::ranges::equal(held.shape, view.shape) &&
         std::memcmp(held.data, view.data, held.bytes()) == 0;
}

Held copy_of(const TensorView& view) {
  Held held = make_held(view.dtype, view.shape);
  std::memcpy(held.data, view.data, held.bytes());
  return held;
}

/// Those from `first_donated` on are written in place.
void run_flow(FlowRunner& flow, std::span<const TensorView> inputs, size_t first_donated,
              const Caller& caller) {
  std::vector<Argument> arguments;
  arguments.reserve(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i)
    arguments.push_back({Form::tensor, inputs.subspan(i, 1), i >= first_donated});
  flow.run(arguments, caller);
}

}  // namespace

void Decoder::encode(const TensorView& input, const TensorView& mask, Team team) {
  if (!source_.empty() && holds(source_[0], input) && holds(source_[1], mask)) return;
  source_.clear();
  for (Tokens& slot : slots_) slot.clear();
  encoded_.resize(network_.encoder->flow().outputs.size());
  const auto allocate = [&](int output, Form /*form*/, DType dtype, std::span<const int64_t> shape) {
    Held& tensor = encoded_[output];
    if (!std::ranges::equal(tensor.shape, shape)) tensor = make_held(dtype, shape);
    return tensor.data;
  };
  run_flow(*network_.encoder, std::array{input, mask}, 2, {allocate, team});
  source_ = {copy_of(input), copy_of(mask)};
}

Decoder::Match Decoder::best_match(const Tokens& row, int64_t number, int64_t count) const {
  // With an encoder, only the slots of the same prompt hold the right keys.
  const int64_t groups = encoded_.empty() ? 1 : prompt_count(count);
  const int64_t size = std::ssize(slots_) / groups;
  const int64_t first = number / (count / groups) * size;
  Match best{first, 0};
  for (int64_t i = 0; i < size && best.length + 1 < std::ssize(row); ++i) {
    const int64_t slot = first + (number + i) % size;  // its own comes first
    if (const int64_t length = common_length(row, slots_[slot]); length > best.length || i == 0)
      best = {slot, length};
  }
  return best;
}

std::vector<int64_t> Decoder::move_to_new_cache(std::span<const Match> matches, int64_t tokens) {
  KvCache cache(network_.model.caches, std::ssize(matches),
                tokens + std::max(least_spare_tokens, tokens / 2));
  std::vector<int64_t> slots(matches.size());
  std::iota(slots.begin(), slots.end(), 0);
  for (const int64_t slot : slots) cache.copy(slot, cache_, matches[slot].slot, 0, matches[slot].length);
  cache_ = std::move(cache);
  slots_.resize(matches.size());
  return slots;
}

/// The first row that matches a slot stays in it. Any other takes a slot that is left over, and copies only
/// the pages in which that differs, which among beams is mostly the last.
std::vector<int64_t> Decoder::share_out_slots(std::span<const Match> matches) {
  std::vector<int64_t> slots(matches.size(), -1);
  std::vector<bool> is_taken(matches.size());
  for (size_t row = 0; row < matches.size(); ++row) {
    if (is_taken[matches[row].slot]) continue;
    slots[row] = matches[row].slot;
    is_taken[slots[row]] = true;
  }
  int64_t spare = 0;  // in order, so that it stays among the slots of the row's prompt
  for (size_t row = 0; row < matches.size(); ++row) {
    if (slots[row] >= 0) continue;
    while (is_taken[spare]) ++spare;
    const auto& [slot, length] = matches[row];
    cache_.copy(spare, cache_, slot, common_length(slots_[spare], slots_[slot]), length);
    slots[row] = spare++;
  }
  return slots;
}

void Decoder::run(int64_t first, int64_t end, int64_t kept, Team team) {
  Tokens tokens;
  Tokens positions;
  Tokens mask;
  mask.reserve(slots_.size() * end);
  for (const Tokens& row : slots_) {
    for (int64_t i = 0, position = 0; i < end; ++i) {
      mask.push_back(row[i] >= 0 ? 1 : 0);
      if (i >= first) tokens.push_back(plain(row[i]));
      if (i >= first) positions.push_back(position * mask.back());
      position += mask.back();
    }
  }
  Tokens last(kept);
  std::iota(last.begin(), last.end(), end - first - kept);

  const int64_t prompts = prompt_count(std::ssize(slots_));
  const std::array shape{prompts, std::ssize(slots_) / prompts, end - first};
  const std::array mask_shape{shape[0], shape[1], end};
  std::vector<TensorView> inputs{{tokens.data(), DType::int64, shape},
                                 {positions.data(), DType::int64, shape},
                                 {mask.data(), DType::int64, mask_shape},
                                 {last.data(), DType::int64, {&kept, 1}}};
  for (const Held& tensor : encoded_) inputs.push_back(tensor.view());
  const size_t first_cache = inputs.size();
  for (const Held& tensor : cache_.tensors()) inputs.push_back(tensor.view());
  const auto allocate = [&](int output, Form /*form*/, DType dtype, std::span<const int64_t> sizes) -> void* {
    if (output >= length(results_)) return cache_.tensors().at(output - results_.size()).data;
    results_.at(output).resize(bytes_of(dtype, sizes) / sizeof(float));
    return results_.at(output).data();
  };
  try {
    run_flow(*network_.step, inputs, first_cache, {allocate, team});
  } catch (const InputError&) {  // rotary positions go on past the limit, and a table of them does not
    require<InputError>(end <= last_position(),
                        "the sequence has outgrown the model's {} positions: lower max_new_tokens",
                        last_position());
    throw;
  }
}

std::vector<Prediction> Decoder::predict(std::span<const Tokens> rows, int64_t kept, Team team) {
  const int64_t count = std::ssize(rows);
  const int64_t end = std::ssize(rows[0]);
  require<InputError>(count % prompt_count(count) == 0, "the encoder has {} rows, and the decoder {}",
                      prompt_count(count), count);
  std::vector<Match> matches;
  matches.reserve(count);
  for (int64_t i = 0; i < count; ++i) matches.push_back(best_match(rows[i], i, count));
  const bool fits = count == std::ssize(slots_) && end <= cache_.capacity();
  const std::vector<int64_t> slots = fits ? share_out_slots(matches) : move_to_new_cache(matches, end);
  for (int64_t i = 0; i < count; ++i) slots_[slots[i]] = rows[i];

  const int64_t chunk = std::max(tokens_of_a_chunk / count, shortest_chunk);
  int64_t first = std::min(std::ranges::min(matches, {}, &Match::length).length, end - kept);
  for (; end - kept - first >= chunk; first += chunk) {
    poll_interrupt();
    run(first, first + chunk, 1, team);
  }
  poll_interrupt();
  run(first, end, kept, team);

  auto& [logits, totals] = results_;
  const size_t vocabulary = logits.size() / totals.size();
  std::vector<Prediction> predictions;
  for (const int64_t slot : slots) {
    for (int64_t i = slot * kept; i < (slot + 1) * kept; ++i)
      predictions.push_back({std::span(logits).subspan(i * vocabulary, vocabulary), totals[i]});
  }
  return predictions;
}

}  // namespace strop::generation
