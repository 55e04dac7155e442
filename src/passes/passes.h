#pragma once

#include "base/target.h"
#include "ir/graph.h"

// Graph rewrites, one source file each. None changes the inputs, the weights' numbers or the results.

namespace strop {

/// Drops the nodes that no output needs. Inputs stay, since they are part of the signature.
Graph remove_dead_nodes(const Graph& graph);

/// Evaluates small nodes that load only constants.
Graph fold_constants(const Graph& graph);

/// Computes equal nodes once, and drops views that change nothing.
Graph merge_duplicates(const Graph& graph);

/// Gives each output a computed node of its own, by copying where it would be an input, a weight or
/// another output.
Graph own_outputs(const Graph& graph);

/// A contraction, with or without a bias, that is only read through a view which splits its leading axes
/// takes that view's shape. PyTorch flattens batch axes around every matmul. This restores the ones that
/// attention is fused along, and gives a linear layer the same tuning records however it was captured.
Graph absorb_reshapes(const Graph& graph);

/// An affine map for each channel, after a contraction with weights, folds into those weights. That covers
/// batch norm: (Σ x·w − mean) · scale + bias becomes Σ x·(w·scale) + (bias − mean·scale).
Graph fold_affine_maps(const Graph& graph);

/// A contraction of tensors that were widened or dequantized reads the narrow ones, in the types that the
/// target's best multiplier takes. Scales and zero points move out of the sum: Σ (x·a)(w·b) becomes ab · Σ
/// x·w.
Graph narrow_products(const Graph& graph, const Target& target);

/// Where a sum is quantized again, the known factors and terms on the way are multiplied out:
/// (sum · a + bias) / b becomes one multiply-add.
Graph merge_scales(const Graph& graph);

/// Turns a map that joins the results of kernels into a concat node, so that they write straight into it.
/// A part of a concat or loop can lie in one place only, and is copied if it has one already.
Graph place_parts(const Graph& graph);

enum class Inline : uint8_t { views, maps };

/// Moves the bodies of views, and of maps that would be computed no more often or cost more to store, into
/// their readers.
Graph inline_nodes(const Graph& graph, Inline what);

}  // namespace strop
