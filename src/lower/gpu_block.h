#pragma once

#include "kernel/block_tile.h"
#include "lower/point.h"

// On a GPU, the threads of a block go through each stage together. Each runs the same loop IR, in which a
// vector is only what one thread loads at once.

namespace strop {

/// The most that an axis can reach. For one that is cut it is a constant, which is cheap to divide by.
Sym capacity_of(const Var& axis);

/// Whether the axis is whole vectors long, in every work item.
bool has_whole_vectors(const Var& axis, int lanes = gpu_lanes);

/// Not negative where first + lane is on the axis. It is the same for all lanes if that will do.
Sym margin_of(const Var& axis, const Sym& first, const Sym& lane = 0);

/// The points of some axes in a row, perhaps with a vector at each.
class Points {
 public:
  /// Vectors run along the last axis if that `may_have_vectors`, and is whole vectors long.
  Points(const std::vector<Var>& axes, bool may_have_vectors);

  struct VectorPoint {
    Substitution axes;
    std::vector<Sym> conditions;  ///< that it is one of the points
  };
  VectorPoint at(const Sym& position, const Var& lane) const;

  Sym count() const { return product(capacities_); }
  bool has_vectors() const { return has_vectors_; }

 private:
  std::vector<Var> axes_;
  bool has_vectors_;
  Shape capacities_;
};

class Block {
 public:
  /// Stages take their own shared memory from `first_free_byte` on.
  Block(Emitter& emitter, int threads, int64_t first_free_byte);

  /// Waits for all threads, whose stores are seen afterwards. Each must get here.
  void barrier();

  /// Of a thread, and the same for all lanes. Reg::none if no condition can be negative.
  Reg holds(const std::vector<Sym>& conditions);
  /// Runs `body` where no condition is negative.
  void where(const std::vector<Sym>& conditions, const std::function<void()>& body);

  /// The first `workers` threads take the points in turn, so that neighbours touch neighbouring memory.
  void share_out(const Points& points, int workers, const std::function<void(const Substitution&)>& body);

  /// A buffer in the shared memory that lasts for one stage.
  int temporary(int64_t first_byte);
  bool is_shared(int buffer) const {
    return emitter.code.type_of(emitter.pointer_to(buffer)).element == Element::shared_pointer;
  }
  Reg read(int buffer, DType dtype, const Sym& offset);
  void write(int buffer, DType dtype, const Sym& offset, Reg value);

  Emitter& emitter;
  const int threads;
  const Var thread;

 private:
  int64_t first_free_byte_;
  int next_buffer_ = -1;
};

/// Whether all of the stage's stores run along its last axis.
bool stores_along_last_axis(const Stage& stage);

int64_t shared_bytes_to_reduce(const Stage& stage, int threads);
void emit_gpu_reduce(Block& block, const Stage& stage);
void emit_gpu_contract(Block& block, const Stage& stage, const Tiling& tiling);

}  // namespace strop
