#pragma once

#include "import/control/flow_builder.h"
#include "ops/fourier.h"

namespace strop::control {

/// Imports a part of a model into the open block. It may be called several times.
using Part = std::function<Items()>;

/// The results of one of two parts, as a boolean with no axes chooses. Nothing if they differ in more than
/// sizes. A part whose shapes do not fit fails only the calls that take it.
std::optional<Items> branch(FlowBuilder& flow, Value condition, const Part& if_true, const Part& if_false);

/// For the operator library.
ops::RunTime run_time_of(FlowBuilder& flow);

/// The results of a part within a loop. Where an assumption holds in only some steps, it is imported both
/// with and without it, and each step takes one of the two.
Items in_each_case(FlowBuilder& flow, const Part& part);

/// Stands in for a part that could not be imported: a call that gets here fails with its error.
Items refuse(FlowBuilder& flow, const Error& error);

}  // namespace strop::control
