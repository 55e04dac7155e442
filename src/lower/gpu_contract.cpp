#include "kernel/access.h"
#include "kernel/group.h"
#include "lower/gpu_factor.h"
#include "lower/real.h"

// A block computes a tile of the result. Both factors come through shared memory, a block of the depth at a
// time and a few blocks ahead, and each thread adds to its own rows and vectors. Groups of threads may share
// each block out, and then add their sums up in the end: a small tile needs that to keep a unit busy.
//
// For tensor cores, thread t of a warp has rows t / 4 and t / 4 + 8 of each 16×16 square, and its columns
// from 4 (t % 4) on. PTX's fragments spread a thread's columns apart, but their order in shared memory makes
// up for that.

namespace strop {
namespace {

/// Of the vectors of the result that a thread finishes, this many have their loads under way together.
constexpr size_t results_together = 4;

/// The sign, the exponent and the ten bits after the point that tensor cores take of a float32.
constexpr int64_t tf32_bits = -0x2000;

/// Not through the `when`s that guard them.
void make_loads(Point& point, const Scalar& x) {
  if (x->op == Op::load) point.value(x);
  if (x->op == Op::load || x->op == Op::when) return;
  for (const Scalar& operand : x->operands) make_loads(point, operand);
}

class ContractEmitter {
 public:
  ContractEmitter(Block& block, const Stage& stage, const Tiling& tiling)
      : block_(block),
        emitter_(block.emitter),
        code_(emitter_.code),
        stage_(stage),
        tiling_(tiling),
        tile_(tiling),
        row_(stage.axes.end()[-2]),
        column_(stage.axes.back()),
        step_(only_step()),
        left_(block, tile_, StagedFactor::Side::left, factor(0), row_, step_),
        right_(block, tile_, StagedFactor::Side::right, factor(1), column_, step_),
        group_(Sym(block.thread) / (tile_.threads / tile_.groups)),
        member_(Sym(block.thread) % (tile_.threads / tile_.groups)) {}

  void emit() {
    const Sym downs = ceil_div(capacity_of(row_), tile_.rows);
    const Sym acrosses = ceil_div(capacity_of(column_), tile_.columns);
    emitter_.loop(downs, [&](const Sym& down) {
      emitter_.loop(acrosses, [&](const Sym& across) {
        first_row_ = down * tile_.rows;
        first_column_ = across * tile_.columns;
        emit_tile();
        if (downs * acrosses != 1) block_.barrier();
      });
    });
  }

 private:
  /// A vector of the tile that this thread finishes.
  struct Result {
    Sym row;
    Sym column;
    Point point;
  };

  Var only_step() const {
    const std::vector<Var> reduced = long_axes(stage_.reduced);
    return reduced.size() == 1 ? reduced[0] : Var{VarKind::local, INT32_MAX, product(extents_of(reduced))};
  }

  Scalar factor(int side) const {
    const std::vector<Var> reduced = long_axes(stage_.reduced);
    return substitute(stage_.term->operands[side], pair_up(reduced, unflatten(step_, extents_of(reduced))));
  }

  void emit_tile() {
    std::vector<Result> results = own_results();
    const Sym blocks = ceil_div(step_.extent, tile_.depth);
    emitter_.loop(tile_.buffers, [&](const Sym& block) { start_copies(block, blocks); });
    emitter_.loop(std::max(tile_.buffers - 1, 1), [&](const Sym& block) { stage(block, blocks, [] {}); });
    if (results.size() <= results_together) {  // the sum hides the wait for them
      for (Result& result : results) make_loads(result.point, guarded_value(stage_.stores[0]));
    }
    Regs sums = sums_by_vector(accumulate(blocks));
    if (tile_.groups > 1) sums = added_over_groups(sums, results);
    for (size_t first = 0; first < results.size(); first += results_together) {
      const size_t count = std::min(results_together, results.size() - first);
      finish(std::span(results).subspan(first, count), std::span(sums).subspan(first));
    }
  }

  /// One batch, even for a block that there is not.
  void start_copies(const Sym& block, const Sym& blocks) {
    emitter_.where(blocks - 1 - block, [&] {
      left_.start_copies(first_row_, block);
      right_.start_copies(first_column_, block);
    });
    code_.effect({.code = Code::end_batch});
  }

  /// Of the factors that go through registers. Their loads are under way during other work.
  void stage(const Sym& block, const Sym& blocks, const std::function<void()>& meanwhile) {
    const bool may_exist = range_of(blocks - 1 - block).max >= 0;
    const auto left = may_exist ? left_.load_pieces(first_row_, block) : StagedFactor::Pieces();
    const auto right = may_exist ? right_.load_pieces(first_column_, block) : StagedFactor::Pieces();
    meanwhile();
    emitter_.where(blocks - 1 - block, [&] {
      left_.store(block, left);
      right_.store(block, right);
    });
  }

  void await_all_but(int batches) {
    code_.effect({.code = Code::await_batches, .value = {.integer = batches}});
  }

  /// Runs `use` on one block, and keeps the buffers full. With several, the barrier before a block also shows
  /// that the one before it is done with, so its buffer is filled again meanwhile.
  void with_block(const Sym& block, const Sym& blocks, const std::function<void()>& use) {
    const int buffers = tile_.buffers;
    if (buffers == 1) {
      await_all_but(0);
      block_.barrier();
      stage(block + 1, blocks, [&] {
        use();
        if (blocks != 1) block_.barrier();
        start_copies(block + 1, blocks);
      });
      return;
    }
    emitter_.where(-block, [&] { await_all_but(buffers - 1); });
    emitter_.where(block - 1, [&] { await_all_but(buffers - 2); });
    block_.barrier();
    emitter_.where(block - 1, [&] { start_copies(block + buffers - 1, blocks); });
    stage(block + buffers - 1, blocks, use);
  }

  bool is_split() const { return tiling_.products == GpuProducts::split; }
  /// How many registers hold this thread's sums. Those of split products are followed by as many corrections.
  int sum_count() const { return tiling_.rows * tiling_.vectors / (tile_.has_tensor_cores ? 2 : 1); }
  Reg zeros() {
    return code_.constant({element_of(stage_.term->dtype), gpu_lanes * (tile_.has_tensor_cores ? 2 : 1)}, {});
  }

  Regs accumulate(const Sym& blocks) {
    const int at_once = tile_.has_tensor_cores ? tensor_side : 1;
    const int share = tile_.depth / tile_.groups;
    const Regs initial(static_cast<size_t>(sum_count()) * (is_split() ? 2 : 1), zeros());
    return emitter_.loop(blocks, initial, [&](const Sym& block, Regs sums) {
      with_block(block, blocks, [&] {
        sums = emitter_.loop(share / at_once, sums, [&](const Sym& turn, const Regs& carried) {
          const Sym step = group_ * share + turn * at_once;
          return tile_.has_tensor_cores ? multiply_squares(block, step, carried)
                                        : multiply(block, step, carried);
        });
      });
      return sums;
    });
  }

  /// Of this thread's sums, within the tile.
  Sym row_of(int row) const {
    if (!tile_.has_tensor_cores) return member_ / tiling_.threads_across * tiling_.rows + row;
    return (member_ / warp_threads / warps_across() * tiling_.rows + row) * warp_down + line_in_warp();
  }

  Sym column_of(int vector) const {
    if (!tile_.has_tensor_cores)
      return (member_ % tiling_.threads_across + int64_t{vector} * tiling_.threads_across) * gpu_lanes;
    return square_of(vector) + member_ % warp_across * gpu_lanes;
  }

  int warps_across() const { return tiling_.threads_across / warp_across; }
  Sym line_in_warp() const { return member_ % warp_threads / warp_across; }
  Sym square_of(int vector) const {
    return (member_ / warp_threads % warps_across() * tiling_.vectors + vector) * tensor_side;
  }

  Reg add(Reg a, Reg b) { return code_.apply(Op::add, {a, b}); }

  Regs multiply(const Sym& block, const Sym& step, Regs sums) {
    for (int row = 0; row < tiling_.rows; ++row) {
      const Reg left =
          tiling_.rows % gpu_lanes != 0
              ? left_.read(block, row_of(row), step)
              : code_.lanes_from(left_.read(block, row_of(row - row % gpu_lanes) + emitter_.lane, step),
                                 row % gpu_lanes, 1);
      for (int vector = 0; vector < tiling_.vectors; ++vector) {
        const Reg right = right_.read(block, column_of(vector) + emitter_.lane, step);
        Reg& sum = sums[row * tiling_.vectors + vector];
        sum = is_float(stage_.term->dtype) ? code_.apply(Op::fma, {left, right, sum})
                                           : add(sum, code_.apply(Op::mul, {left, right}));
      }
    }
    return sums;
  }

  /// One square of a factor, in one fragment of halves or two of floats.
  static Regs square(StagedFactor& factor, const Sym& block, const Sym& line, const Sym& first_step) {
    Regs fragments;
    for (int step = 0; step < tensor_side; step += factor.steps_of_a_fragment())
      fragments.push_back(factor.read_fragment(block, line, first_step + step));
    return fragments;
  }

  Regs multiply_squares(const Sym& block, const Sym& step, Regs sums) {
    for (int row = 0; row < tiling_.rows; row += 2) {
      for (int vector = 0; vector < tiling_.vectors; ++vector) {
        const Regs left = square(left_, block, row_of(row) - line_in_warp(), step);
        const Regs right = square(right_, block, square_of(vector), step);
        const int place = row / 2 * tiling_.vectors + vector;
        if (is_split()) {
          add_split_product(sums[place], sums[place + sum_count()], left, right);
        } else {
          sums[place] = plus_product(sums[place], left, right);
        }
      }
    }
    return sums;
  }

  Reg plus_product(Reg sum, const Regs& left, const Regs& right) {
    const DType dtype = left_.dtype();
    const Element element = is_split()                ? Element::float32
                            : dtype == DType::float16 ? Element::float16
                                                      : Element::bfloat16;
    for (size_t i = 0; i < left.size(); ++i) {
      sum = code_.pure({.code = Code::tensor_product,
                        .type = code_.type_of(sum),
                        .operands = {sum, left[i], right[i]},
                        .value = {.integer = static_cast<int64_t>(element)}});
    }
    return sum;
  }

  /// What tensor cores leave out of each float32.
  Regs low_parts(Regs fragments) {
    for (Reg& fragment : fragments) {
      const Whole bits{&code_, fragment};
      fragment = bits_of(from_bits(bits) - from_bits(bits & tf32_bits)).reg;
    }
    return fragments;
  }

  Regs high_parts(Regs fragments) {
    for (Reg& fragment : fragments) fragment = (Whole{&code_, fragment} & tf32_bits).reg;
    return fragments;
  }

  /// With x = high + low, a b is high high + (high low + low high) to within 2^-19. Tensor cores round their
  /// sums towards zero, which would make a long one drift, so the large part is added here. A factor that was
  /// a half has no low part.
  void add_split_product(Reg& sum, Reg& correction, const Regs& left, const Regs& right) {
    sum = add(sum, plus_product(zeros(), high_parts(left), high_parts(right)));
    if (!right_.is_widened()) correction = plus_product(correction, high_parts(left), low_parts(right));
    if (!left_.is_widened()) correction = plus_product(correction, low_parts(left), high_parts(right));
  }

  /// By row, and then by vector. An infinite factor makes its correction NaN, and needs none.
  Regs sums_by_vector(Regs carried) {
    if (!tile_.has_tensor_cores) return carried;
    for (int i = 0; is_split() && i < sum_count(); ++i) {
      const Real sum{&code_, carried[i]};
      carried[i] =
          select(sum.with(Op::abs) < HUGE_VAL, sum + Real{&code_, carried[i + sum_count()]}, sum).reg;
    }
    Regs sums;
    for (int row = 0; row < tiling_.rows; ++row) {
      for (int vector = 0; vector < tiling_.vectors; ++vector)
        sums.push_back(
            code_.lanes_from(carried[row / 2 * tiling_.vectors + vector], row % 2 * gpu_lanes, gpu_lanes));
    }
    return sums;
  }

  /// Its own sums, or where groups share the depth, its turns among all of the tile's vectors.
  std::vector<Result> own_results() {
    std::vector<Result> results;
    const auto include = [&](const Sym& row, const Sym& column) {
      const Sym own_row = first_row_ + row;
      const Sym own_column = first_column_ + column;
      const Predicate predicate{
          block_.holds({tile_.rows - 1 - row, margin_of(row_, own_row), margin_of(column_, own_column)}),
          has_whole_vectors(column_) ? Reg::none
                                     : emitter_.holds(margin_of(column_, own_column, emitter_.lane))};
      results.push_back(
          {row, column,
           Point(emitter_, {{row_, own_row}, {column_, own_column + emitter_.lane}}, predicate)});
    };
    if (tile_.groups == 1) {
      for (int i = 0; i < tiling_.rows * tiling_.vectors; ++i)
        include(row_of(i / tiling_.vectors), column_of(i % tiling_.vectors));
      return results;
    }
    const int vectors = tile_.columns / gpu_lanes;
    for (int done = 0; done < tile_.rows * vectors; done += tile_.threads)
      include((Sym(block_.thread) + done) / vectors, (Sym(block_.thread) + done) % vectors * gpu_lanes);
    return results;
  }

  Regs added_over_groups(const Regs& own, const std::vector<Result>& results) {
    const DType dtype = stage_.term->dtype;
    const int buffer = block_.temporary(0);
    const auto place = [&](const Sym& group, const Sym& row, const Sym& column) {
      return (group * tile_.rows + row) * tile_.pitch_of_sums() + column + emitter_.lane;
    };
    block_.barrier();  // the factors lay there
    for (int i = 0; i < length(own); ++i)
      block_.write(buffer, dtype, place(group_, row_of(i / tiling_.vectors), column_of(i % tiling_.vectors)),
                   own[i]);
    block_.barrier();
    Regs totals;
    for (const Result& result : results) {
      const auto part = [&](int group) {
        return block_.read(buffer, dtype, place(group, min(result.row, tile_.rows - 1), result.column));
      };
      Reg& total = totals.emplace_back(part(0));
      for (int group = 1; group < tile_.groups; ++group) total = add(total, part(group));
    }
    return totals;
  }

  static Scalar guarded_value(const Store& store) {
    return when(store.conditions, store.value, literal(store.value->dtype, 0.0));
  }

  /// All values come before all stores, since no load could pass a store.
  void finish(std::span<Result> results, std::span<const Reg> sums) {
    for (size_t i = 0; i < results.size(); ++i) {
      results[i].point.set_accumulator(sums[i]);
      for (const Scalar& part : stage_.first) results[i].point.value(part);
    }
    for (const Store& store : stage_.stores) {
      Regs values;
      for (Result& result : results) values.push_back(result.point.value(guarded_value(store)));
      for (size_t i = 0; i < results.size(); ++i) results[i].point.store(store, values[i]);
    }
  }

  Block& block_;
  Emitter& emitter_;
  LoopBuilder& code_;
  const Stage& stage_;
  Tiling tiling_;
  BlockTile tile_;
  Var row_;
  Var column_;
  Var step_;
  StagedFactor left_;
  StagedFactor right_;
  Sym group_;
  Sym member_;  // this thread's number within its group
  Sym first_row_;
  Sym first_column_;
};

}  // namespace

void emit_gpu_contract(Block& block, const Stage& stage, const Tiling& tiling) {
  ContractEmitter(block, stage, tiling).emit();
}

}  // namespace strop
