#include "ir/bounds.h"
#include "kernel/access.h"
#include "kernel/block_tile.h"
#include "kernel/group.h"
#include "lower/gpu_block.h"

// A block computes a tile of the result. For each block of the depth, its threads copy both factors into
// shared memory, with any padding and prologue, and each then adds to its own rows and vectors. With two
// buffers, the loads for the next block are under way meanwhile.
//
// For tensor cores, thread t of a warp has rows t / 4 and t / 4 + 8 of each 16×16 square, and its columns
// from 4 (t % 4) on. PTX's m16n8k16 spreads a thread's steps of the depth, and its columns, in pairs. But a
// sum may take its steps in any order, and columns may be renamed, so here a thread has four neighbours of
// each.

namespace strop {
namespace {

/// One factor on its way through shared memory.
struct Staged {
  Scalar factor;
  Var axis;    ///< the row or the column
  int extent;  ///< of the tile along it
  int buffer;
  bool runs_along_depth = true;  ///< in the device's memory, and so do the vectors that are copied
};

class ContractEmitter {
 public:
  ContractEmitter(Block& block, const Stage& stage, const Tiling& tiling)
      : block_(block),
        emitter_(block.emitter),
        code_(emitter_.code),
        stage_(stage),
        tiling_(tiling),
        tile_(tiling),
        step_(only_step()),
        left_(staged(0, tile_.rows, 0)),
        right_(staged(1, tile_.columns,
                      tile_.buffers * tile_.elements(tile_.rows) * size_of(left_.factor->dtype))) {}

  void emit() {
    emitter_.loop(ceil_div(capacity_of(left_.axis), tile_.rows), [&](const Sym& down) {
      emitter_.loop(ceil_div(capacity_of(right_.axis), tile_.columns), [&](const Sym& across) {
        first_row_ = down * tile_.rows;
        first_column_ = across * tile_.columns;
        finish(accumulate());
      });
    });
  }

 private:
  /// What one thread has loaded, and where in the tile that belongs.
  struct Piece {
    const Staged* side;
    Sym position;
    Sym step;
    Sym margin;  ///< negative for a thread that has none
    Reg value;
  };

  Var only_step() const {
    const std::vector<Var> reduced = long_axes(stage_.reduced);
    return reduced.size() == 1 ? reduced[0] : Var{VarKind::local, INT32_MAX, product(extents_of(reduced))};
  }

  Staged staged(int side, int extent, int64_t first_byte) {
    const std::vector<Var> reduced = long_axes(stage_.reduced);
    const Scalar wide =
        substitute(stage_.term->operands[side], pair_up(reduced, unflatten(step_, extents_of(reduced))));
    Staged result{tile_.has_tensor_cores ? unwidened(wide) : wide, stage_.axes.end()[side - 2], extent,
                  block_.temporary(first_byte)};
    const auto runs_along_axis = [&](const Scalar& access) {
      return uses(access, step_) && typical_stride(access->indices[0], result.axis) == 1;
    };
    result.runs_along_depth =
        extent % gpu_lanes != 0 || std::ranges::none_of(loads_in(wide), runs_along_axis);
    return result;
  }

  /// In shared memory. For tensor cores, the columns that one instruction takes lie together.
  Sym offset_of(const Staged& side, const Sym& buffer, Sym position, const Sym& step) const {
    const Sym start = buffer * tile_.elements(side.extent);
    if (!tile_.has_tensor_cores) return start + step * tile_.pitch(side.extent) + position;
    if (&side == &right_)
      position = position / 16 * 16 + position / 2 % 2 * 8 + position / 4 % 4 * 2 + position % 2;
    return start + position * tile_.pitch(side.extent) + step;
  }

  /// That a vector from `first` on lies within the axis: a condition for all its lanes if that will do.
  Sym margin_of(const Var& axis, const Sym& first, bool is_vector) const {
    return axis.extent - 1 - first - (is_vector && !has_whole_vectors(axis) ? Sym(emitter_.lane) : 0);
  }

  void fetch(const Staged& side, const Sym& first, const Sym& block, std::vector<Piece>& pieces) {
    const int vectors = (side.runs_along_depth ? tile_.depth : side.extent) / gpu_lanes;
    const int64_t count = int64_t{side.extent} * tile_.depth / gpu_lanes;
    for (int64_t done = 0; done < count; done += tile_.threads) {
      const Sym number = Sym(block_.thread) + done;
      const Sym along = number % vectors * gpu_lanes;
      const Sym position = side.runs_along_depth ? number / vectors : along;
      const Sym step = side.runs_along_depth ? along : number / vectors;
      const Sym position_lane = side.runs_along_depth ? 0 : Sym(emitter_.lane);
      const Sym step_lane = emitter_.lane - position_lane;
      const Sym whole_step = block * tile_.depth + step;
      const Scalar element = substitute(
          side.factor, {{side.axis, first + position + position_lane}, {step_, whole_step + step_lane}});
      const Scalar padded =
          when({count - 1 - number, margin_of(side.axis, first + position, !side.runs_along_depth),
                margin_of(step_, whole_step, side.runs_along_depth)},
               element, literal(element->dtype, 0.0));
      pieces.push_back({&side, position + position_lane, step + step_lane, count - 1 - number,
                        Point(emitter_, {}).value(padded)});
    }
  }

  std::vector<Piece> fetch(const Sym& block) {
    std::vector<Piece> pieces;
    fetch(left_, first_row_, block, pieces);
    fetch(right_, first_column_, block, pieces);
    return pieces;
  }

  void put(const std::vector<Piece>& pieces, const Sym& buffer) {
    for (const Piece& piece : pieces) {
      const Staged& side = *piece.side;
      emitter_.where(piece.margin, [&] {
        block_.write(side.buffer, side.factor->dtype, offset_of(side, buffer, piece.position, piece.step),
                     piece.value);
      });
    }
    block_.barrier();
  }

  Regs accumulate() {
    const int rows_together = tile_.has_tensor_cores ? 2 : 1;
    const Regs zeros(static_cast<size_t>(tiling_.rows / rows_together) * tiling_.vectors,
                     code_.constant({element_of(stage_.term->dtype), gpu_lanes * rows_together}, {}));
    const Sym blocks = ceil_div(step_.extent, tile_.depth);
    if (tile_.buffers == 2) put(fetch(0), 0);
    return emitter_.loop(blocks, zeros, [&](const Sym& block, const Regs& before) {
      if (tile_.buffers == 1) put(fetch(block), 0);
      const std::vector<Piece> next = tile_.buffers == 2 ? fetch(block + 1) : std::vector<Piece>();
      const Sym buffer = block % tile_.buffers;
      Regs sums = emitter_.loop(tile_.depth / (tile_.has_tensor_cores ? tensor_side : 1), before,
                                [&](const Sym& step, const Regs& carried) {
                                  return tile_.has_tensor_cores ? multiply_squares(buffer, step, carried)
                                                                : multiply(buffer, step, carried);
                                });
      put(next, 1 - buffer);
      return sums;
    });
  }

  /// Of this thread's sums, within the tile.
  Sym row_of(int row) const {
    const Sym thread = block_.thread;
    if (!tile_.has_tensor_cores) return thread / tiling_.threads_across * tiling_.rows + row;
    return (thread / warp_threads / warps_across() * tiling_.rows + row) * warp_down +
           thread % warp_threads / warp_across;
  }

  Sym column_of(int vector) const {
    const Sym thread = block_.thread;
    if (!tile_.has_tensor_cores)
      return (thread % tiling_.threads_across + int64_t{vector} * tiling_.threads_across) * gpu_lanes;
    return square_of(vector) + thread % warp_across * gpu_lanes;
  }

  int warps_across() const { return tiling_.threads_across / warp_across; }
  Sym square_of(int vector) const {
    return (Sym(block_.thread) / warp_threads % warps_across() * tiling_.vectors + vector) * tensor_side;
  }

  Regs multiply(const Sym& buffer, const Sym& step, Regs sums) {
    const auto read = [&](const Staged& side, const Sym& position) {
      return block_.read(side.buffer, side.factor->dtype, offset_of(side, buffer, position, step));
    };
    for (int row = 0; row < tiling_.rows; ++row) {
      const Reg left = tiling_.rows % gpu_lanes != 0
                           ? read(left_, row_of(row))
                           : code_.lanes_from(read(left_, row_of(row - row % gpu_lanes) + emitter_.lane),
                                              row % gpu_lanes, 1);
      for (int vector = 0; vector < tiling_.vectors; ++vector) {
        const Reg right = read(right_, column_of(vector) + emitter_.lane);
        Reg& sum = sums[row * tiling_.vectors + vector];
        sum = is_float(stage_.term->dtype) ? code_.apply(Op::fma, {left, right, sum})
                                           : code_.apply(Op::add, {sum, code_.apply(Op::mul, {left, right})});
      }
    }
    return sums;
  }

  Regs multiply_squares(const Sym& buffer, const Sym& square, Regs sums) {
    const Sym step = square * tensor_side + Sym(block_.thread) % warp_across * gpu_lanes;
    const auto words = [&](const Staged& side, const Sym& line) {
      const Sym offset = buffer * tile_.elements(side.extent) + line * tile_.pitch(side.extent) + step;
      return code_.shared_load(
          {.code = Code::load,
           .type = {Element::int32, 2},
           .operands = {Point(emitter_, {}).address(side.buffer, offset, side.factor->dtype)},
           .value = {.integer = aligned_access}});
    };
    const Element half = left_.factor->dtype == DType::float16 ? Element::float16 : Element::bfloat16;
    for (int row = 0; row < tiling_.rows; row += 2) {
      for (int vector = 0; vector < tiling_.vectors; ++vector) {
        const Sym line = square_of(vector) + Sym(block_.thread) % warp_threads / warp_across;
        Reg& sum = sums[row / 2 * tiling_.vectors + vector];
        sum = code_.pure({.code = Code::tensor_product,
                          .type = code_.type_of(sum),
                          .operands = {sum, words(left_, row_of(row)), words(left_, row_of(row + 1)),
                                       words(right_, line), words(right_, line + warp_down)},
                          .value = {.integer = static_cast<int64_t>(half)}});
      }
    }
    return sums;
  }

  void finish(const Regs& sums) {
    for (int row = 0; row < tiling_.rows; ++row) {
      const Sym own_row = first_row_ + row_of(row);
      emitter_.where(margin_of(left_.axis, own_row, false), [&] {
        for (int vector = 0; vector < tiling_.vectors; ++vector) {
          const Reg sum = tile_.has_tensor_cores ? code_.lanes_from(sums[row / 2 * tiling_.vectors + vector],
                                                                    row % 2 * gpu_lanes, gpu_lanes)
                                                 : sums[row * tiling_.vectors + vector];
          const Sym column = first_column_ + column_of(vector);
          emitter_.where(margin_of(right_.axis, column, false), [&] {
            const Predicate predicate{.lanes = has_whole_vectors(right_.axis)
                                                   ? Reg::none
                                                   : emitter_.holds(margin_of(right_.axis, column, true))};
            Point(emitter_, {{left_.axis, own_row}, {right_.axis, column + emitter_.lane}}, predicate, sum)
                .finish(stage_);
          });
        }
      });
    }
  }

  Block& block_;
  Emitter& emitter_;
  LoopBuilder& code_;
  const Stage& stage_;
  Tiling tiling_;
  BlockTile tile_;
  Var step_;
  Staged left_;
  Staged right_;
  Sym first_row_;
  Sym first_column_;
};

}  // namespace

void emit_gpu_contract(Block& block, const Stage& stage, const Tiling& tiling) {
  ContractEmitter(block, stage, tiling).emit();
}

}  // namespace strop
