#pragma once

#include "base/dtype.h"
#include "generation/settings.h"

// A model that generates is one flow for a step and, if it has an encoder, one for that. With B prompts, R
// rows for each, T new tokens and L tokens in all, the step takes
//
//   tokens[B, R, T], positions[B, R, T], mask[B, R, L], kept[K], the encoder's outputs, the caches
//
// of which the first four are int64, and `kept` names the new tokens whose logits are wanted. It gives
//
//   logits[B × R, K, vocabulary], their log Σ exp [B × R, K], the caches
//
// Without an encoder R is 1. The encoder takes its input and an int64 mask[B, the input's second size].

namespace strop::generation {

constexpr int64_t page_tokens = 64;

/// The keys or the values of one layer, as [rows, heads, pages, page_rows, page_columns]. The flow alone
/// knows the order of a page's tokens.
struct CacheShape {
  DType dtype = DType::float32;
  int64_t heads = 1;
  int64_t page_rows = 1;
  int64_t page_columns = 1;

  bool operator==(const CacheShape&) const = default;
};

/// What a stack of layers can read.
struct TokenLimits {
  int64_t vocabulary = 0;  ///< 0 for an encoder that takes no tokens
  int64_t positions = 0;   ///< 0 for any number

  bool operator==(const TokenLimits&) const = default;
};

struct LanguageModel {
  TokenLimits decoder;
  std::optional<TokenLimits> encoder;
  std::vector<CacheShape> caches;
  std::vector<Setting> settings;  ///< the checkpoint's
  std::string notes;              ///< JSON, for Python: the tokenizer's name, and what starts a transcript

  bool operator==(const LanguageModel&) const = default;
};

}  // namespace strop::generation
