#pragma once

#include "base/target.h"
#include "ir/graph.h"

// Graph rewrites, one source file each, in the order in which the driver's `optimise` runs them. Each says
// what it does, and then why it stands where it does. None changes the inputs, the weights' numbers or, but
// for rounding, the results.

namespace strop {

/// Drops the nodes that no output needs. Inputs stay, since they are part of the signature.
///
/// It runs first and after every other pass. So those may leave behind what they replace, and may trust a
/// node's count of readers.
Graph remove_dead_nodes(const Graph& graph);

/// Evaluates small nodes that load only constants, and puts a literal for each load of a tensor that has one
/// value throughout.
///
/// Operators make a node of every number, so this is what lets later passes see `x * 2` as a product with a
/// literal.
Graph fold_constants(const Graph& graph);

/// Computes equal nodes once, and drops views that change nothing.
///
/// It follows folding, which makes more nodes equal. It runs again after each pass that works layer by layer,
/// since layers that share their data each add the same conversion of it.
Graph merge_duplicates(const Graph& graph);

/// A contraction, with or without a bias, that is only read through a view which splits its leading axes
/// takes that view's shape. PyTorch flattens batch axes around every matmul. This restores the ones that
/// attention is fused along, and gives a linear layer the same tuning records however it was captured.
///
/// It comes before `fold_affine_maps`, from which such a view would hide the contraction.
Graph absorb_reshapes(const Graph& graph);

/// An affine map for each channel, after a contraction with weights, folds into those weights. That covers
/// batch norm: (Σ x·w − mean) · scale + bias becomes Σ x·(w·scale) + (bias − mean·scale). That is wrong for
/// an infinite scale, and the values of weights are not known here. So the code that prepares them divides by
/// zero if a scale is too large, and the driver then compiles without this pass.
///
/// It follows a chain of maps with one operation each, so it comes before inlining.
Graph fold_affine_maps(const Graph& graph);

// If the user asks for it, `lower_precision` comes here, so that it rounds the folded weights.

/// A contraction of tensors that were widened or dequantized reads the narrow ones, in the types that the
/// target's best multiplier takes. Scales and zero points move out of the sum:
/// Σ (x·a)(w·b) becomes ab · Σ x·w.
///
/// It follows `lower_precision`, and so treats that pass's layers like those of a model that came quantized.
/// It comes before inlining, while each dequantization is still a map of its own.
Graph narrow_products(const Graph& graph, const Target& target);

/// Gives each output a computed node of its own, by copying where it would be an input, a weight or
/// another output.
///
/// It follows the last merge, which may make two outputs one node and would remove these copies.
Graph own_outputs(const Graph& graph);

/// Turns a map that joins the results of kernels into a concat node, so that they write straight into it.
/// A part of a concat or loop can lie in one place only, and is copied if it has one already.
///
/// It too follows the last merge. It comes before inlining, which would dissolve the parts and must know
/// which nodes are pinned.
Graph place_parts(const Graph& graph);

/// What `inline_nodes` moves: views and literals alone, or other maps too.
enum class Inline : uint8_t { views, maps };

/// Moves the bodies of views, and of maps that would be computed no more often or cost more to store, into
/// their readers.
///
/// This is the first step of fusion. It comes late because the passes above look at nodes as the operators
/// made them.
Graph inline_nodes(const Graph& graph, Inline what);

/// Computes only the slice of a node that is read, and so on up through the nodes that it reads. A
/// classifier's last block then runs on its class token, and a language model's head on the last position.
///
/// It follows inlining, which turns slices into their readers' indices.
Graph shrink_to_uses(const Graph& graph);

/// Where a sum is quantized again, the constant factors and terms on the way are multiplied out:
/// (sum · a + bias) / b becomes one multiply-add.
///
/// It comes last, since only inlining brings those steps into one expression.
Graph merge_scales(const Graph& graph);

}  // namespace strop
