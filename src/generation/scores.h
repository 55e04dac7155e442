#pragma once

#include <random>

#include "generation/decoder.h"

// From a model's logits to a token.

namespace strop::generation {

/// One request's settings, with its lengths worked out. All count the prompt.
struct Rules : Settings {
  int64_t prompt_length = 0;
  int64_t shortest = 0;
  int64_t longest = 0;

  bool is_end(int64_t token) const { return std::ranges::count(eos_token_id, token) > 0; }
};

Rules rules_for(const Settings& settings, int64_t prompt_length, int64_t positions);

/// Applies the penalty, and forbids or forces tokens, for the token that follows `history`. Throws an Error
/// if the prediction is not a number.
void constrain(const Rules& rules, std::span<const int64_t> history, const Prediction& prediction);

struct Candidate {
  float score = 0;
  int64_t token = 0;
};

/// The `count` highest, in that order. Among equal ones the first token comes first.
std::vector<Candidate> best_of(std::span<const float> scores, int64_t count);

/// Draws a token, after the temperature, top-k, top-p and min-p.
int64_t sample(const Rules& rules, std::span<const float> scores, std::mt19937_64& random);

}  // namespace strop::generation
