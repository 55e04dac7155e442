#pragma once

#include "artifact/contents.h"
#include "artifact/wire.h"

// The index of an artifact, as `wire.h` writes it. Saved files depend on the order of these fields and of
// these enumerations' values, so a new one goes last, and takes a new `artifact_format`.

namespace strop {

constexpr auto last_of(DType /*any*/) { return DType::float64; }
constexpr auto last_of(Form /*any*/) { return Form::sequence; }
constexpr auto last_of(Formula::Code /*any*/) { return Formula::Code::maximum; }
constexpr auto last_of(Place::Kind /*any*/) { return Place::Kind::slot; }
constexpr auto last_of(Reading::Kind /*any*/) { return Reading::Kind::length; }
constexpr auto last_of(Action::Kind /*any*/) { return Action::Kind::extent; }

inline auto fields(Digest& x) { return std::tie(x.low, x.high); }
inline auto fields(Formula::Item& x) { return std::tie(x.code, x.value); }
inline auto fields(Formula& x) { return std::tie(x.items); }
inline auto fields(Port& x) { return std::tie(x.name, x.dtype, x.shape, x.order, x.shape_text); }
inline auto fields(SizeRange& x) { return std::tie(x.name, x.min, x.max); }
inline auto fields(SizeCheck& x) { return std::tie(x.margin, x.message, x.assumption); }
inline auto fields(Signature& x) { return std::tie(x.sizes, x.checks, x.inputs); }

inline auto fields(Place& x) { return std::tie(x.kind, x.index); }
inline auto fields(Step& x) {
  return std::tie(x.buffers, x.work_items, x.scratch_bytes, x.origin, x.group, x.flushes_denormals, x.copies);
}
inline auto fields(Repeat& x) { return std::tie(x.first, x.end, x.count, x.size); }
inline auto fields(Phase& x) { return std::tie(x.steps, x.repeats, x.slots); }
inline auto fields(WeightCopy& x) { return std::tie(x.weight, x.offset, x.bytes); }
// Those from `prepare` to `weight_count` are empty in a file. They serve a worker that prepares the weights
// itself.
inline auto fields(Plan& x) {
  return std::tie(static_cast<Signature&>(x), x.outputs, x.run, x.threads, x.instructions, x.prepared_bytes,
                  x.prepare, x.constants, x.copies, x.weight_count, x.may_replace);
}
inline auto fields(StoredPlan& x) { return std::tie(x.plan, x.objects, x.codes); }

inline auto fields(Reading& x) { return std::tie(x.kind, x.size, x.axis); }
inline auto fields(Block& x) { return std::tie(x.parameters, x.actions); }
inline auto fields(Action& x) {
  return std::tie(x.kind, x.operands, x.numbers, x.readings, x.blocks, x.results, x.dtype, x.program,
                  x.outputs, x.checks, x.dying, x.origin, x.summary);
}
inline auto fields(Flow& x) { return std::tie(x.signature, x.arguments, x.outputs, x.main, x.registers); }

inline auto fields(Terminal& x) {
  return std::tie(x.name, x.dtype, x.form, x.is_optional, x.shape, x.size_names, x.typical_shape,
                  x.index_limit);
}
inline auto fields(Expectation& x) { return std::tie(x.form, x.rank, x.bytes); }
inline auto fields(Scope& x) { return std::tie(x.inputs, x.refuted); }
inline auto fields(StoredVariant& x) { return std::tie(x.scope, x.flow, x.programs); }
inline auto fields(StoredBuild& x) { return std::tie(x.target, x.threads, x.variants, x.explanation); }
inline auto fields(Interface& x) { return std::tie(x.inputs, x.outputs, x.nesting); }
inline auto fields(StoredBuffer& x) { return std::tie(x.name, x.dtype, x.shape, x.offset); }
inline auto fields(Index& x) {
  return std::tie(x.producer, x.interface, x.builds, x.buffers, x.language_model);
}

namespace generation {
inline auto fields(Setting& x) { return std::tie(x.name, x.values); }
inline auto fields(CacheShape& x) { return std::tie(x.dtype, x.heads, x.page_rows, x.page_columns); }
inline auto fields(TokenLimits& x) { return std::tie(x.vocabulary, x.positions); }
inline auto fields(LanguageModel& x) { return std::tie(x.decoder, x.encoder, x.caches, x.settings, x.notes); }
}  // namespace generation

}  // namespace strop
