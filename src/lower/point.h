#pragma once

#include "lower/conversion.h"
#include "lower/emitter.h"
#include "runtime/abi.h"

namespace strop {

/// Which lanes take part. Either part may be Reg::none, for all.
struct Predicate {
  Reg all = Reg::none;        ///< one bit for the whole vector
  Reg lanes = Reg::none;      ///< a bit for each lane
  bool may_be_empty = false;  ///< whether `lanes` can have none set
};

/// A stage's expressions at one point of its loops: one element, or a vector of them if an axis depends on
/// the lane. Values that are the same in every lane stay scalar.
class Point {
 public:
  Point(Emitter& emitter, Substitution axes, Predicate predicate = {}, Reg accumulator = Reg::none)
      : emitter_(emitter),
        code_(emitter.code),
        axes_(std::move(axes)),
        predicate_(predicate),
        accumulator_(accumulator) {}

  Reg value(const Scalar& x) { return value(x, predicate_); }
  /// Computes the stage's `first`, and makes its stores.
  void finish(const Stage& stage);
  /// `computed` is its value, if that is there already.
  void store(const Store& store, Reg computed = Reg::none);
  /// For a point whose loads are made before its sum is there.
  void set_accumulator(Reg total) { accumulator_ = total; }
  /// The address of the first lane's element.
  Reg address(int buffer, const Sym& offset, DType dtype);
  /// Of the first lane's element. Its own lookups need not be in range.
  void prefetch(const Scalar& access);

 private:
  Reg value(const Scalar& x, const Predicate& predicate);
  Reg compute(const Scalar& x, const Predicate& predicate);
  Reg guarded(const Scalar& x, const Predicate& predicate);
  Reg divide(Reg a, Reg b, const Predicate& predicate);
  Reg is_outside(Reg given, const Sym& limit, const Predicate& predicate);
  Predicate where_in_range(const Store& store, Predicate predicate);
  void bind_lookups(const std::vector<Scalar>& lookups, const Shape& limits, const Predicate& predicate);
  Reg load(const Scalar& access, const Predicate& predicate);
  int64_t picked_stride(const Sym& offset, int bytes);
  Reg load_strided(const Scalar& access, const Sym& offset, int64_t stride, const Predicate& predicate);

  Reg both(Reg a, Reg b);
  Reg mask_of(const Predicate& predicate) { return both(predicate.all, predicate.lanes); }
  Reg any_lane(const Predicate& predicate);
  Predicate narrowed(Predicate predicate, const std::vector<Sym>& conditions);
  void report(Fault fault, Reg happened, const Predicate& predicate);
  Reg pointers(int buffer, const Sym& offset, int bytes, Reg guard);
  bool varies(const Sym& offset);
  bool is_contiguous(const Sym& offset);
  bool is_aligned(const Sym& offset) const;

  Emitter& emitter_;
  LoopBuilder& code_;
  Substitution axes_;
  Predicate predicate_;
  Reg accumulator_;
  std::map<std::tuple<Digest, Reg, Reg>, Reg> computed_;
  std::vector<std::tuple<Scalar, Sym, Reg>>
      in_range_;  // while a store is made: its lookups, limits and values
};

}  // namespace strop
