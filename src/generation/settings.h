#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace strop::generation {

using Tokens = std::vector<int64_t>;

/// One of transformers' generation settings, by its name there. Without values it goes back to its default.
struct Setting {
  std::string name;
  std::vector<double> values;

  bool operator==(const Setting&) const = default;
};

/// When beam search ends, once each beam has a finished sequence.
enum class EarlyStopping : uint8_t {
  heuristic,  ///< when the best open one would score lower if it ended now
  at_once,
  never,  ///< when it could not score higher at any length
};

/// All that the loops read. The names and defaults are transformers', but for the last two.
struct Settings {
  std::optional<int64_t> max_length, max_new_tokens, min_length, min_new_tokens;
  Tokens eos_token_id;
  std::optional<int64_t> pad_token_id, decoder_start_token_id, forced_bos_token_id;
  Tokens forced_eos_token_id, suppress_tokens, begin_suppress_tokens;
  double repetition_penalty = 1;
  int64_t no_repeat_ngram_size = 0;

  bool do_sample = false;
  double temperature = 1;
  int64_t top_k = 50;
  double top_p = 1;
  double min_p = 0;

  int64_t num_beams = 1;
  int64_t num_return_sequences = 1;
  double length_penalty = 1;
  EarlyStopping early_stopping = EarlyStopping::heuristic;

  std::optional<int64_t> seed;
  int64_t draft_tokens = 8;  ///< the most that greedy search guesses ahead
};

/// The names of all that the loops read.
std::vector<std::string_view> setting_names();

/// The last of each name holds. Throws an InputError for a bad value, and Unsupported for another name.
Settings settings_of(std::span<const Setting> given);

}  // namespace strop::generation
