#include "kernel/ranges.h"
#include "kernel/tiles.h"
#include "lower/conversion.h"
#include "lower/multiply.h"
#include "lower/sweep.h"
#include "runtime/memory.h"

// The loops of a Contract stage, from the outside in:
//
//   panel of columns, other axes, block of the depth, tile of rows, depth within the block.
//
// Packed panels lie in memory in just this order, so each block is read from memory once and then from the
// cache for every further tile, while the next block is prefetched. Where the rows stream past panels that
// are in the cache already, the tile comes first and then the panel.

namespace strop {
namespace {

/// Innermost axes of the sum with this many steps in all are unrolled, as a first layer's three channels are.
constexpr int64_t most_unrolled_steps = 8;

/// An epilogue that costs more runs as a loop over the tile's rows, or code size and compile time explode.
constexpr int most_unrolled_epilogue_cost = 8;

/// One row has too few sums to hide their latency, and one stream keeps too few reads of memory in flight.
constexpr int streams_of_one_row = 2;
/// How far ahead one row prefetches narrow weights. On Zen 3, GPT-2 decodes about 7% faster with 1 to 2 KiB
/// than with no prefetching, or with 4 KiB.
constexpr int64_t bytes_ahead_of_one_row = 1536;

/// Rows that each step of a tile prefetches. More would take the place of its loads.
constexpr int64_t most_prefetched_rows = 3;

class ContractEmitter {
 public:
  ContractEmitter(Emitter& emitter, const Stage& stage, const Tiling& tiling)
      : emitter_(emitter),
        code_(emitter.code),
        stage_(stage),
        tiling_(tiling),
        row_(stage.axes.end()[-2]),
        column_(stage.axes.back()),
        vector_{element_of(stage.of_block ? stage.of_block->dtype : tiling.multiplier.sum),
                emitter.target.lanes},
        width_(tiling.vectors * vector_.lanes),
        depth_(split_depth(stage.reduced, tiling.depth_block)),
        tiles_(tiling.streams_rows ? cover_rows_exactly(row_.extent, tiling.rows)
                                   : cover_rows(row_.extent, tiling.rows)),
        padding_(tiling.skips_padding ? conditions_of(stage.term, Op::add) : std::vector<Sym>()) {
    std::erase_if(padding_, [&](const Sym& condition) {
      return uses(condition, stage.reduced.back()) || uses(condition, column_);
    });
  }

  void emit() {
    if (depth_.count != 1)
      partial_sums_ = emitter_.reserve_scratch(Sym(sum_bytes()) * width_ * (most_rows() + tiling_.rows));
    if (cost_of(stage_.stores[0].value) > most_unrolled_epilogue_cost) {
      tile_sums_ = emitter_.reserve_scratch(Sym(sum_bytes()) * width_ * tiling_.rows);
    }
    const Sym panels = ceil_div(column_.extent, width_);
    if (tiling_.streams_rows) {
      for_each_tile([&](const Sym& number, const Sym& first_row, int rows) {
        emitter_.loop(
            panels, [&](const Sym& panel) { emit_tile({{{}, panel * width_, 0}, number, first_row, rows}); });
      });
      return;
    }
    emitter_.loop(panels, [&](const Sym& panel) {
      emitter_.loops({stage_.axes.begin(), stage_.axes.end() - 2}, {}, [&](const Substitution& outer) {
        emitter_.loop(depth_.count, [&](const Sym& block) {
          for_each_tile([&](const Sym& number, const Sym& first_row, int rows) {
            emit_tile({{outer, panel * width_, block}, number, first_row, rows});
          });
        });
      });
    });
  }

 private:
  /// One block of the depth, of one panel.
  struct Block {
    Substitution axes;  // those before the row
    Sym first_column;
    Sym number;
  };
  struct Tile {
    Block block;
    Sym number;
    Sym first_row;
    int rows;
  };

  int sum_bytes() const { return size_of(tiling_.multiplier.sum); }

  /// The extent of the rows may depend on the work item, and the size of scratch may not.
  Sym most_rows() const {
    const Atom* ragged = row_.extent.as_atom();
    const bool is_capped = ragged != nullptr && ragged->kind == Atom::Kind::minimum &&
                           (ragged->left.is_constant() || ragged->right.is_constant());
    return is_capped ? ragged->range.max : row_.extent;
  }

  void for_each_tile(const std::function<void(const Sym& number, const Sym& first_row, int rows)>& body) {
    emitter_.loop(tiles_.whole, [&](const Sym& i) { body(i, i * tiling_.rows, tiling_.rows); });
    emitter_.loop(tiles_.short_count, [&](const Sym& i) {
      body(tiles_.whole + i, tiles_.whole * tiling_.rows + i * tiles_.short_rows, tiles_.short_rows);
    });
  }

  /// A last tile that overhangs repeats the last row, and so stores the same results twice.
  Sym row_of(const Tile& tile, const Sym& row) const {
    return tile.rows == tiling_.rows || tiles_.exact ? tile.first_row + row
                                                     : min(tile.first_row + row, row_.extent - 1);
  }

  Sym column_of(const Tile& tile, int vector) const {
    return tile.block.first_column + int64_t{vector} * vector_.lanes;
  }

  Substitution point_of(const Tile& tile, const Sym& row, int vector) const {
    Substitution axes = tile.block.axes;
    axes.emplace_back(row_, row_of(tile, row));
    axes.emplace_back(column_, column_of(tile, vector) + emitter_.lane);
    return axes;
  }

  /// The address of a vector in scratch that holds rows of the panel.
  Reg place_in(Reg scratch, const Sym& row, int vector) {
    const Reg line = code_.offset(scratch, emitter_.index((row - row.constant()) * width_), sum_bytes());
    return code_.offset(line, code_.integer(row.constant() * width_ + int64_t{vector} * vector_.lanes),
                        sum_bytes());
  }

  void save(Reg scratch, const Sym& first_row, const Regs& sums) {
    for (int i = 0; i < length(sums); ++i) {
      code_.effect(
          {.code = Code::store,
           .operands = {place_in(scratch, first_row + i / tiling_.vectors, i % tiling_.vectors), sums[i]}});
    }
  }

  Reg restore(Reg scratch, const Sym& row, int vector) {
    return code_.effect({.code = Code::load, .type = vector_, .operands = {place_in(scratch, row, vector)}});
  }

  void emit_tile(const Tile& tile) {
    const Sym blocks_left = depth_.count - 1 - tile.block.number;
    if (tiling_.prefetch_results) emitter_.where(-blocks_left, [&] { prefetch_results(tile); });
    const DepthBlock depth = block_of(depth_, tile.block.number);
    const Regs zeros(static_cast<size_t>(tile.rows) * tiling_.vectors, code_.constant(vector_, {}));
    Regs sums = accumulate(tile, depth, {}, zeros);
    if (depth_.count != 1) {
      const Reg own = place_in(partial_sums_, tile.first_row, 0);
      const Reg earlier = code_.apply(
          Op::select, {emitter_.holds(tile.block.number - 1), own, code_.argument(KernelArgument::zeros)});
      for (int i = 0; i < length(sums); ++i) {
        sums[i] = code_.apply(Op::add, {sums[i], restore(earlier, i / tiling_.vectors, i % tiling_.vectors)});
      }
      emitter_.where(blocks_left - 1, [&] { save(own, 0, sums); });
    }
    emitter_.where(-blocks_left, [&] { emit_epilogue(tile, sums); });
  }

  /// Runs the depth's loops from `steps.size()` on; `steps` are the counters of those outside.
  Regs accumulate(const Tile& tile, const DepthBlock& depth, const std::vector<Sym>& steps, Regs sums) {
    const size_t level = steps.size();
    if (level == depth.extents.size()) return multiply(tile, depth, steps, sums);
    const auto at = [&](const Sym& step, const Regs& carried) {
      std::vector<Sym> inner = steps;
      inner.push_back(step);
      return level == 0 && stage_.of_block ? add_block(tile, depth, step, carried)
                                           : accumulate(tile, depth, inner, carried);
    };
    const Sym& extent = depth.extents[level];
    const Sym remaining = product({depth.extents.begin() + length(steps), depth.extents.end()});
    if (remaining.is_constant() && remaining.constant() <= most_unrolled_steps) {
      for (int64_t step = 0; step < extent.constant(); ++step) sums = at(step, sums);
      return sums;
    }
    const Sym inner = product({depth.extents.begin() + length(steps) + 1, depth.extents.end()});
    int unroll = level + 1 == depth.extents.size() ? tiling_.unroll : 1;
    while (extent % unroll != 0) unroll /= 2;
    const auto unrolled = [&](const Sym& counter, Regs carried) {
      for (int i = 0; i < unroll; ++i) {
        const Sym place = tiling_.rows == 1 ? Sym(i) : emitter_.variable_for(code_.integer(i), unroll);
        carried = at(counter * unroll + place, carried);
      }
      return carried;
    };
    const bool has_streams = tiling_.rows == 1 && is_float(tiling_.multiplier.sum) &&
                             never_negative(most_unrolled_steps - inner) &&
                             extent / unroll % streams_of_one_row == 0;
    if (has_streams) return in_streams(extent / unroll / streams_of_one_row, sums, unrolled);
    const Sym is_needed = level + 1 == depth.extents.size() ? has_unpadded_row(tile, depth, steps) : 1;
    return emitter_.loop(extent / unroll * is_needed, sums, unrolled);
  }

  /// 0 where all of the tile's rows have the tap at `steps` in their padding, and otherwise 1.
  Sym has_unpadded_row(const Tile& tile, const DepthBlock& depth, const std::vector<Sym>& steps) {
    if (padding_.empty()) return 1;
    Reg any = Reg::none;
    for (int row = 0; row < tile.rows; ++row) {
      Substitution axes = point_of(tile, row, 0);
      for (size_t i = 0; i < steps.size(); ++i)
        axes.emplace_back(stage_.reduced[i], depth.starts[i] + steps[i]);
      Reg all = Reg::none;
      for (const Sym& condition : padding_) {
        const Reg holds = emitter_.holds(substitute(condition, axes));
        all = all == Reg::none ? holds : code_.apply(Op::bit_and, {all, holds});
      }
      any = any == Reg::none ? all : code_.apply(Op::bit_or, {any, all});
    }
    return emitter_.variable_for(code_.convert(Code::convert, any, Element::int64), 2);
  }

  /// Sums the integers of one block, and adds what they stand for to the totals.
  Regs add_block(const Tile& tile, const DepthBlock& depth, const Sym& step, Regs totals) {
    const Reg zero = code_.constant({element_of(tiling_.multiplier.sum), vector_.lanes}, {});
    const Regs sums = accumulate(tile, depth, {step}, Regs(totals.size(), zero));
    for (int i = 0; i < length(sums); ++i) {
      Substitution axes = point_of(tile, i / tiling_.vectors, i % tiling_.vectors);
      axes.emplace_back(stage_.reduced[0], depth.starts[0] + step);
      Point point(emitter_, axes, {}, sums[i]);
      totals[i] = added(point, stage_.of_block, totals[i]);
    }
    return totals;
  }

  /// total + x, with a multiply-add for each of its products.
  Reg added(Point& point, const Scalar& x, Reg total) {
    if (x->op != Op::mul && x->op != Op::fma) return code_.apply(Op::add, {total, point.value(x)});
    if (x->op == Op::fma) total = added(point, x->operands[2], total);
    return code_.apply(Op::fma, {point.value(x->operands[0]), point.value(x->operands[1]), total});
  }

  /// Takes the parts of a sum, which have `steps` each, side by side.
  Regs in_streams(const Sym& steps, Regs sums, const std::function<Regs(const Sym&, const Regs&)>& at) {
    const int count = length(sums);
    sums.resize(sums.size() * streams_of_one_row, code_.constant(vector_, {}));
    sums = emitter_.loop(steps, sums, [&](const Sym& step, Regs carried) {
      for (int64_t part = 0; part < streams_of_one_row; ++part) {
        const auto own = carried.begin() + part * count;
        std::ranges::copy(at(step + steps * part, {own, own + count}), own);
      }
      return carried;
    });
    for (int i = count; i < length(sums); ++i)
      sums[i % count] = code_.apply(Op::add, {sums[i % count], sums[i]});
    sums.resize(count);
    return sums;
  }

  Regs multiply(const Tile& tile, const DepthBlock& depth, const std::vector<Sym>& steps, Regs sums) {
    const auto value = [&](const Scalar& x, int row, int vector) {
      Substitution axes = point_of(tile, row, vector);
      for (size_t i = 0; i < steps.size(); ++i)
        axes.emplace_back(stage_.reduced[i], depth.starts[i] + steps[i]);
      return Point(emitter_, axes).value(x);
    };
    // LLVM gathers neighbouring loads, and those of the next step would take the registers of sums.
    code_.effect({.code = Code::barrier});
    if (tiling_.prefetch_weights && tiling_.streams_rows) {
      prefetch_rows(tile, steps);
    } else if (tiling_.prefetch_weights) {
      prefetch_weights(tile, depth, steps);
    }
    Multiplier multiplier = tiling_.multiplier;
    if (stage_.saturates) multiplier.kind = Multiplier::Kind::vpmaddubsw;
    const auto add_products = [&](Regs totals, const Regs& right) {
      for (int row = 0; row < tile.rows; ++row) {
        const Reg left = value(stage_.term->operands[0], row, 0);
        for (int vector = 0; vector < tiling_.vectors; ++vector) {
          Reg& sum = totals[row * tiling_.vectors + vector];
          sum = emit_multiply_add(code_, emitter_.target, multiplier, left, right[vector], sum);
        }
      }
      return totals;
    };
    Regs right;
    for (int vector = 0; vector < tiling_.vectors; ++vector)
      right.push_back(value(stage_.term->operands[1], 0, vector));
    if (stage_.saturates) split_weights(value(stage_.saturates, 0, 0), sums, right, add_products);
    return add_products(sums, right);
  }

  /// Where `saturates` holds, adds the products of the odd bytes and leaves the even ones. One product alone
  /// always fits in int16.
  void split_weights(Reg saturates, Regs& sums, Regs& weights,
                     const std::function<Regs(Regs, const Regs&)>& add_products) {
    const auto bytes_of = [&](const Regs& carried, int32_t mask) {
      Regs words(carried.begin() + length(sums), carried.end());
      for (Reg& word : words) word = code_.apply(Op::bit_and, {word, code_.integer(mask, Element::int32)});
      return words;
    };
    constexpr int32_t even_bytes = 0x00FF00FF;
    Regs all = sums;
    all.insert(all.end(), weights.begin(), weights.end());
    all = code_.loop(code_.convert(Code::convert, saturates, Element::int64), Trips::mostly_none, all,
                     [&](Reg /*counter*/, const Regs& carried) {
                       Regs next = add_products(carried, bytes_of(carried, ~even_bytes));
                       std::ranges::copy(bytes_of(carried, even_bytes), next.begin() + length(sums));
                       return next;
                     });
    weights.assign(all.begin() + length(sums), all.end());
    sums.assign(all.begin(), all.begin() + length(sums));
  }

  /// The panels share the next tile's rows out. Rows that are a power of two apart already fill one set of
  /// L1, so this goes along them backwards, through other sets.
  void prefetch_rows(const Tile& tile, const std::vector<Sym>& steps) {
    const int64_t panels = std::max<int64_t>(ceil_div(hint_of(column_.extent), width_), 1);
    const int64_t share = std::min(ceil_div(tile.rows, panels), most_prefetched_rows);
    for (int64_t i = 0; i < share; ++i) {
      Substitution axes = point_of(tile, tile.rows + tile.block.first_column / width_ * share + i, 0);
      for (size_t n = 0; n < steps.size(); ++n)
        axes.emplace_back(stage_.reduced[n], stage_.reduced[n].extent - 1 - steps[n]);
      for (const Scalar& access : loads_in(stage_.term->operands[0])) {
        if (access->operands.empty() && uses(access, row_))
          prefetch(Point(emitter_, axes).address(access->tensor, access->indices[0], access->dtype), 2);
      }
    }
  }

  /// Each step of each tile fetches its share of the next block, so that memory is busy all the time.
  void prefetch_weights(const Tile& tile, const DepthBlock& depth, const std::vector<Sym>& steps) {
    const Scalar packed = loads_in(stage_.term->operands[1]).front();
    Substitution start = point_of(tile, 0, 0);
    std::vector<Sym> moving;  // the steps that move through the panel
    Shape extents;
    for (size_t i = 0; i < steps.size(); ++i) {
      start.emplace_back(stage_.reduced[i], depth.starts[i]);
      if (!uses(packed, stage_.reduced[i])) {
        if (steps[i] != 0) return;
        continue;
      }
      moving.push_back(steps[i]);
      extents.push_back(depth.extents[i]);
    }
    const int size = size_of(packed->dtype);
    const int64_t line = cache_line_bytes / size;
    const auto fetch = [&](const Sym& ahead, int64_t reach, int level) {
      for (int64_t part = 0; part < reach; part += line)
        prefetch(
            Point(emitter_, start).address(packed->tensor, packed->indices[0] + ahead + part, packed->dtype),
            level);
    };
    const Sym step = flatten(moving, extents);
    if (row_.extent == 1) {
      if (step.constant() * width_ % line < width_)
        fetch(step * width_ + bytes_ahead_of_one_row / size, width_, 1);
      return;
    }
    const Sym block_steps = product(extents);
    const Sym tiles = max(tiles_.whole + tiles_.short_count, 1);
    // A dynamic count may be far from its hint. Then each step fetches enough for two tiles to cover the
    // block.
    const Sym share = uses_sizes({tiles}) ? ceil_div(width_, tiles) : ceil_div(width_, hint_of(tiles));
    const int64_t reach = share.is_constant() ? share.constant() : width_ / 2;
    fetch(block_steps * width_ + (tile.number * block_steps + step) * share, reach, 2);
  }

  /// Fetches the lines of the tile's results, and of what its epilogue reads beside them.
  void prefetch_results(const Tile& tile) {
    const Store& store = stage_.stores[0];
    std::vector<Scalar> touched = loads_in(store.value);
    touched.push_back(load(store.buffer, store.value->dtype, store.indices));
    for (const Scalar& access : touched) {
      const Sym& offset = access->indices[0];
      if (!access->operands.empty() || !uses(offset, row_) || stride_of(offset, column_) != 1) continue;
      const int vectors_per_line =
          std::max(1, static_cast<int>(cache_line_bytes) / size_of(access->dtype) / vector_.lanes);
      for (int row = 0; row < tile.rows; ++row) {
        for (int vector = 0; vector < tiling_.vectors; vector += vectors_per_line) {
          prefetch(
              Point(emitter_, point_of(tile, row, vector)).address(access->tensor, offset, access->dtype), 1);
        }
      }
    }
  }

  void prefetch(Reg address, int level) {
    code_.effect({.code = Code::prefetch, .operands = {address}, .value = {.integer = level}});
  }

  void emit_epilogue(const Tile& tile, const Regs& sums) {
    if (tile_sums_ == Reg::none) {
      finish_rows(tile, tile.rows, 0,
                  [&](int row, int vector) { return sums[row * tiling_.vectors + vector]; });
      return;
    }
    save(tile_sums_, 0, sums);
    const int together = vectors_together(cost_of(stage_.stores[0].value), emitter_.target);
    const int rows = 2 * tiling_.vectors <= together && tile.rows % 2 == 0 ? 2 : 1;
    emitter_.loop(tile.rows / rows, [&](const Sym& step) {
      finish_rows(tile, rows, step * rows,
                  [&](int row, int vector) { return restore(tile_sums_, step * rows + row, vector); });
    });
  }

  /// The epilogue of `rows` rows of the tile, from `first` on. The last panel may overhang the columns.
  void finish_rows(const Tile& tile, int rows, const Sym& first,
                   const std::function<Reg(int row, int vector)>& sum) {
    const auto finish = [&](int first_vector, int vectors, const Predicate& predicate) {
      VectorPoints vector_points;
      Regs sums;
      for (int i = 0; i < rows * vectors; ++i) {
        vector_points.push_back({point_of(tile, first + i / vectors, first_vector + i % vectors), predicate});
        sums.push_back(sum(i / vectors, first_vector + i % vectors));
      }
      store_tile(emitter_, stage_, vector_points, sums);
    };
    if (column_.extent % width_ == 0) {
      finish(0, tiling_.vectors, {});
      return;
    }
    const auto finish_each_vector = [&] {
      for (int vector = 0; vector < tiling_.vectors; ++vector) {
        const Sym margin = column_.extent - 1 - column_of(tile, vector);
        const bool whole = column_.extent % vector_.lanes == 0;
        emitter_.where(margin, [&] {
          finish(vector, 1, {.lanes = whole ? Reg::none : emitter_.holds(margin - emitter_.lane)});
        });
      }
    };
    // Whole panels get code of their own without masks, unless the epilogue is unrolled, and so is long.
    if (tile_sums_ == Reg::none) {
      finish_each_vector();
      return;
    }
    const Sym overhang = column_of(tile, tiling_.vectors) - column_.extent;
    emitter_.where(-overhang, [&] { finish(0, tiling_.vectors, {}); });
    emitter_.where(overhang - 1, finish_each_vector);
  }

  Emitter& emitter_;
  LoopBuilder& code_;
  const Stage& stage_;
  Tiling tiling_;
  Var row_;
  Var column_;
  Type vector_;
  int width_;
  DepthSplit depth_;
  RowCover tiles_;
  std::vector<Sym> padding_;      // conditions that hold for a whole tap or for none of it
  Reg partial_sums_ = Reg::none;  // scratch for the sums of earlier blocks of the depth
  Reg tile_sums_ = Reg::none;     // scratch for one tile, if its epilogue is a loop
};

}  // namespace

void emit_contract(Emitter& emitter, const Stage& stage, const Tiling& tiling) {
  ContractEmitter(emitter, stage, tiling).emit();
}

}  // namespace strop
