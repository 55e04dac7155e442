#pragma once

#include "generation/kv_cache.h"

namespace strop::generation {

/// In a row of tokens, one that the attention mask hides is negative.
constexpr int64_t hidden(int64_t token) { return ~token; }
constexpr int64_t plain(int64_t token) { return token < 0 ? ~token : token; }

/// A model's flows, which must outlive all that gets this.
struct Network {
  LanguageModel model;
  FlowRunner* step = nullptr;
  FlowRunner* encoder = nullptr;
};

/// What a model predicts after one token.
struct Prediction {
  std::span<float> logits;  ///< which its reader may change
  float log_total = 0;      ///< log Σ exp(logits)
};

/// One caller's cache. It knows which tokens it holds, and computes only what a call adds to them. That one
/// rule serves a step, a conversation's next turn, a beam that takes over another's history, and a wrong
/// draft.
class Decoder {
 public:
  explicit Decoder(const Network& network) : network_(network) {}

  /// Runs the encoder, unless it had the same input last.
  void encode(const TensorView& input, const TensorView& mask, Team team);

  /// After each of the last `kept` tokens of each row, row by row. It is valid until the next call. The rows
  /// are equally long, and each of the encoder's has equally many in turn.
  std::vector<Prediction> predict(std::span<const Tokens> rows, int64_t kept, Team team);

  /// The length up to which it is sure to work.
  int64_t last_position() const {
    return network_.model.decoder.positions > 0 ? network_.model.decoder.positions : INT64_MAX;
  }

 private:
  /// The slot of the cache that has most of a row's start.
  struct Match {
    int64_t slot = 0;
    int64_t length = 0;
  };

  int64_t prompt_count(int64_t rows) const { return encoded_.empty() ? rows : encoded_[0].shape[0]; }
  Match best_match(const Tokens& row, int64_t number, int64_t count) const;
  /// These give each row a slot that holds its longest known start, and return the slots.
  std::vector<int64_t> move_to_new_cache(std::span<const Match> matches, int64_t tokens);
  std::vector<int64_t> share_out_slots(std::span<const Match> matches);
  /// Computes the tokens from `first` to before `end` in each slot.
  void run(int64_t first, int64_t end, int64_t kept, Team team);

  const Network& network_;
  std::vector<Held> source_;   // the encoder's inputs
  std::vector<Held> encoded_;  // and its outputs
  KvCache cache_;
  std::vector<Tokens> slots_;  // the tokens in each row of the cache
  std::array<std::vector<float>, 2> results_;
};

}  // namespace strop::generation
