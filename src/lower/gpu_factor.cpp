#include "lower/gpu_factor.h"

#include "ir/bounds.h"
#include "kernel/access.h"
#include "kernel/group.h"

namespace strop {
namespace {

/// What an expression pads with zeros, and the conditions under which it is that.
std::pair<Scalar, std::vector<Sym>> unpadded(const Scalar& x) {
  if (!pads_with_zeros(x)) return {x, {}};
  return {x->operands[0], x->indices};
}

bool runs_along(const Scalar& factor, const Var& axis, const Var& step) {
  return std::ranges::any_of(loads_in(factor), [&](const Scalar& access) {
    return uses(access, step) && typical_stride(access->indices[0], axis) == 1;
  });
}

}  // namespace

StagedFactor::StagedFactor(Block& block, const BlockTile& tile, Side side, const Scalar& factor, Var axis,
                           Var step)
    : block_(block),
      emitter_(block.emitter),
      tile_(tile),
      side_(side),
      factor_(tile.element_bytes < size_of(factor->dtype) ? unwidened(factor) : factor),
      axis_(std::move(axis)),
      step_(std::move(step)),
      extent_(side == Side::left ? tile.rows : tile.columns),
      buffer_(block.temporary(
          side == Side::left ? 0 : tile.buffers * tile.elements(tile.rows) * tile.element_bytes)),
      runs_along_depth_(extent_ % gpu_lanes != 0 || !runs_along(factor, axis_, step_)),
      copied_(copied_lanes()) {}

/// A copy is one aligned vector in both memories, under one condition.
std::optional<Var> StagedFactor::copied_lanes() const {
  if (!emitter_.target.gpu.value_or(Gpu()).copies_in_background() ||
      runs_along_depth_ != tile_.has_tensor_cores)
    return std::nullopt;
  const int lanes = widest_gpu_access / tile_.element_bytes;
  const Var lane{VarKind::local, INT32_MAX - 1, lanes};
  const Var along = runs_along_depth_ ? step_ : axis_;
  const Var vector{VarKind::local, INT32_MAX - 2, ceil_div(along.extent, lanes)};
  const auto [access, conditions] = unpadded(substitute(factor_, {{along, Sym(vector) * lanes + lane}}));
  if (access->op != Op::load || !access->operands.empty() || block_.is_shared(access->tensor))
    return std::nullopt;
  const Sym start = access->indices[0] - lane;
  const auto varies = [&](const Sym& e) { return uses(e, lane); };
  const bool is_whole = has_whole_vectors(along, lanes) && !varies(start) && start % lanes == 0 &&
                        std::ranges::none_of(conditions, varies);
  return is_whole ? std::optional(lane) : std::nullopt;
}

/// For tensor cores, the columns that one instruction takes lie together.
Sym StagedFactor::line_of(const Sym& position) const {
  if (!tile_.has_tensor_cores || side_ == Side::left) return position;
  return position / 16 * 16 + position / 2 % 2 * 8 + position / 4 % 4 * 2 + position % 2;
}

Sym StagedFactor::offset_of(const Sym& block, const Sym& line, const Sym& step) const {
  const int pitch = tile_.pitch(extent_);
  return block % tile_.buffers * tile_.elements(extent_) +
         (tile_.has_tensor_cores ? line * pitch + step : step * pitch + line);
}

std::vector<StagedFactor::Run> StagedFactor::runs(const Sym& first, const Sym& block, const Var& lane,
                                                  bool exists) const {
  const int64_t lanes = lane.extent.constant();
  const int64_t vectors = (runs_along_depth_ ? tile_.depth : extent_) / lanes;
  const int64_t count = int64_t{extent_} * tile_.depth / lanes;
  const Sym position_lane = runs_along_depth_ ? 0 : Sym(lane);
  const Sym step_lane = lane - position_lane;
  // Vectors that are turned on the way go to separate banks if neighbouring threads have neighbouring steps.
  const int steps_together = tile_.has_tensor_cores ? tensor_side : 1;
  std::vector<Run> result;
  for (int64_t done = 0; done < count; done += tile_.threads) {
    const Sym number = Sym(block_.thread) + done;
    const Sym turned = number / steps_together;
    const Sym position = runs_along_depth_ ? number / vectors : turned % vectors * lanes;
    const Sym step = runs_along_depth_ ? number % vectors * lanes
                                       : turned / vectors * steps_together + number % steps_together;
    const Sym whole_step = block * tile_.depth + step;
    std::vector<Sym> conditions{count - 1 - number, margin_of(axis_, first + position, position_lane)};
    if (!exists || !has_whole_vectors(step_, tile_.depth))
      conditions.push_back(margin_of(step_, whole_step, step_lane));
    const Scalar element =
        substitute(factor_, {{axis_, first + position + position_lane}, {step_, whole_step + step_lane}});
    result.push_back({position + position_lane, step + step_lane, conditions[0],
                      when(conditions, element, literal(dtype(), 0.0))});
  }
  return result;
}

StagedFactor::Pieces StagedFactor::load_pieces(const Sym& first, const Sym& block) {
  Pieces pieces;
  if (copied_) return pieces;
  for (const auto& [position, step, margin, elements] : runs(first, block, emitter_.lane, false))
    pieces.push_back({position, step, margin, Point(emitter_, {}).value(elements)});
  return pieces;
}

void StagedFactor::store(const Sym& block, const Pieces& pieces) {
  for (const Piece& piece : pieces) {
    emitter_.where(piece.margin, [&] {
      block_.write(buffer_, dtype(), offset_of(block, line_of(piece.position), piece.step), piece.value);
    });
  }
}

void StagedFactor::start_copies(const Sym& first, const Sym& block) {
  if (!copied_) return;
  const Var lane = *copied_;
  for (const Run& run : runs(first, block, lane, true))
    emitter_.where(run.margin, [&] { copy(run, block, lane); });
}

void StagedFactor::copy(const Run& run, const Sym& block, const Var& lane) {
  const Substitution first_lane{{lane, 0}};
  const auto [access, conditions] = unpadded(substitute(run.elements, first_lane));
  const Sym place = offset_of(block, line_of(run.position), run.step);
  if (access->op != Op::load) {  // nothing but padding
    emitter_.loop(lane.extent, [&, zero = access](const Sym& each) {
      block_.write(buffer_, dtype(), substitute(place, {{lane, each}}), Point(emitter_, {}).value(zero));
    });
    return;
  }
  Point start(emitter_, first_lane);
  Regs operands{start.address(buffer_, place, dtype()),
                start.address(access->tensor, access->indices[0], dtype())};
  if (const Reg holds = block_.holds(conditions); holds != Reg::none) operands.push_back(holds);
  emitter_.code.effect({.code = Code::copy, .operands = operands, .value = {.integer = widest_gpu_access}});
}

Reg StagedFactor::read(const Sym& block, const Sym& line, const Sym& step) {
  return block_.read(buffer_, dtype(), offset_of(block, line, step));
}

/// Each quarter of the warp gives the addresses of one matrix of 8 lines by 16 bytes. The left factor's
/// matrices go down first, and the right one's along the depth.
Reg StagedFactor::read_fragment(const Sym& block, const Sym& first_line, const Sym& first_step) {
  const Sym thread = block_.thread;
  const Sym first = thread / warp_down % 2;
  const Sym second = thread / (2L * warp_down) % 2;
  const Sym line = first_line + (side_ == Side::left ? first : second) * warp_down + thread % warp_down;
  const Sym step = first_step + (side_ == Side::left ? second : first) * (steps_of_a_fragment() / 2);
  return emitter_.code.shared_load(
      {.code = Code::load,
       .type = {Element::int32, gpu_lanes},
       .operands = {Point(emitter_, {}).address(buffer_, offset_of(block, line, step), dtype())},
       .value = {.integer = fragment_access}});
}

}  // namespace strop
