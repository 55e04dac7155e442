#pragma once

#include "generation/search.h"

namespace strop::generation {

/// The tensors of a request, as `generate` of transformers names them. Tokens and masks are int64.
struct Prompt {
  TensorView inputs;  ///< the tokens [rows, length], or whatever the encoder takes
  std::optional<TensorView> attention_mask{};
  std::optional<TensorView> decoder_input_ids{};  ///< by default the start token
  std::optional<TensorView> decoder_attention_mask{};
};

/// Generates from any number of threads. Each request takes a cache, and leaves it for a later one.
class Generator {
 public:
  explicit Generator(Network network);

  const LanguageModel& model() const { return network_.model; }

  /// The sequences, as int64[rows, length]. They begin with the decoder's prompt.
  Held generate(const Prompt& prompt, const Settings& settings, const Streamer& streamer, Team team);

  /// float32[rows, kept, vocabulary], after each of the last `kept` tokens.
  Held logits(const Prompt& prompt, int64_t kept, Team team);

  /// The same model, with caches of its own.
  std::unique_ptr<Generator> new_session() const { return std::make_unique<Generator>(network_); }
  /// Frees the caches that no request is using.
  void reset();

 private:
  /// Checks the prompt, runs the encoder, and returns the decoder's rows.
  std::vector<Tokens> begin(Decoder& decoder, const Prompt& prompt, const Settings& settings,
                            Team team) const;
  std::unique_ptr<Decoder> take_decoder();

  Network network_;
  Spares<Decoder> decoders_;  // one that an exception has stopped is not kept
};

}  // namespace strop::generation
