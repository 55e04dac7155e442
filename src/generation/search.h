#pragma once

#include "generation/scores.h"

// The loops over tokens. Each takes equally long prompts, and gives equally long sequences that begin with
// them.

namespace strop::generation {

/// Gets each row's next token, and returns whether to go on.
using Streamer = std::function<bool(std::span<const int64_t>)>;

/// Greedy search or sampling. A row that has ended gets padding.
std::vector<Tokens> extend(Decoder& decoder, const Rules& rules, std::span<const Tokens> prompts,
                           const Streamer& streamer, Team team);

std::vector<Tokens> beam_search(Decoder& decoder, const Rules& rules, std::span<const Tokens> prompts,
                                Team team);

}  // namespace strop::generation
