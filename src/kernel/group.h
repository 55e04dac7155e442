#pragma once

#include <set>

#include "ir/loops.h"
#include "kernel/kernel.h"

namespace strop {

/// The memory that holds a node: its own, or a block of the concat or loop that it is a part of.
struct Home {
  int node = 0;
  Shape shape;
  std::vector<Sym> start;  ///< of the part, within that shape
};

/// The home of each node, by its number.
std::vector<Home> homes_of(const Graph& graph);

/// The axis of a tensor that layouts may move, or cut into blocks.
struct Channels {
  int axis = -1;      ///< -1 if the layout is not open to choice
  int64_t grain = 1;  ///< the largest block that cuts no part of its home unevenly
};

/// A tensor as one group sees it.
struct GroupTensor {
  enum class Role : uint8_t {
    read,
    constant,  ///< read, and constant, and so computed when the program is prepared
    internal,  ///< written and read only here
    result,
  };
  Role role = Role::read;
  DType dtype = DType::float32;
  Shape shape;
  std::vector<int> order;  ///< its layout: the axes in memory, outermost first
  int node = 0;            ///< in the graph
  Home home;
  Channels channels{};
  int block = 0;  ///< if not 0, `order` places the blocks of channels, and the channels of one are innermost
  Interval bounds{};  ///< of its values, if they are int16

  bool has_channels() const { return channels.axis >= 0; }
};

struct PipelinePart;

/// What a group does with denormal floats.
enum class Denormals : uint8_t { either, flushed, kept };

/// Nodes that are computed together, before any schedule is chosen. The first store of the last
/// stage is the result, and a lone Map may have further ones. Loads and stores name `tensors`, by logical
/// indices.
///
/// Where there are several stages, they have the same axes but for the last, and read each other's results
/// only within a row: softmax, layer norm and attention are such groups. The exception is a scatter, whose
/// first stage fills the result and whose second updates it.
struct Group {
  std::vector<GroupTensor> tensors;
  std::vector<Stage> stages;
  bool prepares = false;  ///< its result is constant, and so computed when the program is prepared
  std::string origin;     ///< the first and the last of the model's operators in it
  int step = in_no_loop;  ///< the size that counts the steps of its loop
  std::vector<std::string> layers{};  ///< the model's layers that it computes
  Denormals denormals = Denormals::either;
  int int16_block = 0;          ///< as its Node
  bool shows_rounding = false;  ///< see `mark_visible_rounding`
  /// If it is a pipeline, the groups that it computes tile by tile. Its stages are then those of the last.
  std::vector<PipelinePart> parts;

  bool works_by_rows() const { return stages.size() > 1 && stages.back().order == Order::at_end; }
  /// The number of the tensor that it computes.
  int result() const { return stages.back().stores[0].buffer; }
  /// For each tensor, whether it is constant, and so computed when the program is prepared.
  std::vector<bool> constants() const;
};

struct PipelinePart {
  Group group;
  Schedule schedule;  ///< within one tile
};

enum class Fuse : uint8_t { no, yes };

/// One group for each computed node that is not fused into another, in an order that they can run in:
/// first those that prepare, and those of a loop together.
/// Layouts are row-major. The nodes in `apart` join no group of rows.
std::vector<Group> form_groups(const Graph& graph, Fuse fuse, const std::set<int>& apart = {});

/// The nodes that it computes: those between its results and the tensors that it reads.
std::vector<int> members_of(const Graph& graph, const Group& group);

constexpr std::string_view origin_separator = " .. ";
/// "first .. last", or one name if that is all there is.
std::string joined_origins(const std::string& first, const std::string& last);

/// The number of the group's tensor for this node, or -1.
int tensor_of_node(const Group& group, int node);

/// The element offset of `indices`, in the tensor's layout.
Sym offset_in(const GroupTensor& tensor, const std::vector<Sym>& indices);

/// How far an offset typically moves for one step along `axis`.
int64_t typical_stride(const Sym& offset, const Var& axis);

/// All that decides a group's code, and no name from the model: equal texts can share kernels.
std::string to_string(const Group& group);

}  // namespace strop
