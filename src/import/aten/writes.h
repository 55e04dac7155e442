#pragma once

#include "import/aten/call.h"

// Tracing turns a write through views into a new value of each view, and then of its base. These functions
// make one scatter on the input of that again, which can then work in place.

namespace strop::aten {

/// Whether x is an input that the graph writes to, a later version of one, or a view of either.
bool is_written(const Call& c, Value x);

/// The source with these elements replaced. Where the values are themselves an update of those elements, it
/// writes only what that does.
Value overwritten(const ops::Selection& part, Value values);

/// If x only undoes the view through which a written tensor was updated, that update on the tensor. Otherwise
/// x.
Value without_round_trip(const Call& c, Value x);

}  // namespace strop::aten
