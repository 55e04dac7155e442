#pragma once

#include "runtime/signature.h"

// A flow is what a model does between its static programs: it reads sizes off their results, branches, loops
// and keeps sequences. Its values lie in numbered registers, and its symbolic sizes in one table.

namespace strop {

/// What an input, an output or a register holds.
enum class Form : uint8_t { nothing, tensor, sequence };

/// Sets a size from an operand.
struct Reading {
  enum class Kind : uint8_t { axis, value, length };  ///< a tensor's size, one int64, or a sequence's length
  Kind kind = Kind::axis;
  int size = 0;
  int axis = 0;
};

struct Action;

/// The main part of a flow, a branch or a loop's body. Parameters, operands and results are registers.
struct Block {
  std::vector<int> parameters;
  std::vector<Action> actions;
  int first_node = 0;  ///< while it is drafted: earlier nodes of the graph belong to the blocks around it
};

/// Sizes reach a program as the shapes of empty inputs, which have this many axes at most. The first of those
/// precedes the operands, and any others follow them.
constexpr size_t most_carried_axes = 64;

/// One step of a flow. Tensors are row-major, except on their way from one program to another.
struct Action {
  enum class Kind : uint8_t {
    run,      ///< a program; `numbers` are the shapes of its empty inputs, if it has any
    measure,  ///< makes one reading of each operand
    branch,   ///< the first block if its operand is true, else the second
    /// At most numbers[0] times, while its first state is true; readings[0].size counts. The operands are the
    /// states. The block yields the next ones, and then an element for each sequence among the results.
    loop,
    yield,   ///< ends a block with its results
    refuse,  ///< fails with `summary`
    seed,    ///< an int64 that differs each time, and follows from numbers[0] if there is one
    suppress_boxes,
    collect,  ///< the sequence of its operands
    insert,   ///< into a sequence, at numbers[0] or its end
    erase,    ///< at numbers[0]
    take,     ///< the element at numbers[0], which has numbers[1] axes
    split,    ///< a tensor along numbers[0], by one length or a list; it drops the axis unless numbers[1]
    /// A sequence along numbers[0], which is a new axis if numbers[1]. An empty one gives `dtype` and the
    /// shape in the other numbers.
    join,
    number,  ///< the int64 numbers[0]
    extent,  ///< a vector of length numbers[0] with no data, from which a program reads a size
    call,    ///< only while it is drafted: another flow, whose actions will take its place
  };
  Kind kind = Kind::run;
  std::vector<int> operands{};
  std::vector<Formula> numbers{};
  std::vector<Reading> readings{};
  std::vector<Block> blocks{};
  std::vector<int> results{};
  DType dtype = DType::float32;
  int program = 0;                  ///< of a run, by number
  std::vector<int> outputs{};       ///< for each result of a run, the model's output that it is, or -1
  std::vector<SizeCheck> checks{};  ///< to make first
  std::vector<int> dying{};         ///< registers that no later action reads
  std::string origin{};             ///< the model's operator
  std::string summary{};            ///< what it decides at run time, for people; empty if that is nothing new
};

struct Flow {
  Signature signature;         ///< has the inputs that are tensors, or none if a lone program checks them
  std::vector<int> arguments;  ///< for each parameter of `main`, its place among the model's inputs
  std::vector<Form> outputs;   ///< `main` yields those that are not nothing
  Block main;
  int registers = 0;
};

/// Whether a call can fail an assumption at this action, or within it.
bool assumes(const Action& action);

}  // namespace strop
