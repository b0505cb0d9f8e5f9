#pragma once

// The kernels for sequences, which a back end may leave out. The ops have checked the arguments.

#include <cstdint>

#include "spool/kernels/precision.hpp"
#include "spool/tensor/tensor.hpp"

namespace spool::kernels {

/// The gates lie side by side in Keras's order: an LSTM's are input, forget, candidate and output, and a
/// GRU's update, reset and candidate.
enum class Cell : std::uint8_t { simple, lstm, gru };

constexpr Index gate_count(Cell cell) { return cell == Cell::lstm ? 4 : cell == Cell::gru ? 3 : 1; }
constexpr Index state_count(Cell cell) { return cell == Cell::lstm ? 2 : 1; }

/// A cell run over time, with the steps on the first axis. Its gates are sigmoids, and a GRU resets after its
/// product.
struct Recurrence {
  Cell cell;
  bool is_relu;      ///< the activation, which is tanh otherwise
  Tensor projected;  ///< (steps, batch, gates * units): the inputs' part of each gate, with its bias
  Tensor kernel;     ///< (units, gates * units)
  Tensor bias;       ///< a GRU's, which is added to that kernel's product
  Tensor initial;    ///< (states, batch, units)
  Tensor mask;       ///< (steps, batch), or undefined. A step without it leaves the states as they are
  Tensor dropout;    ///< (batch, units), or undefined: factors on the state that the kernel reads
};

struct Unrolled {
  Tensor states;  ///< (steps + states, batch, units): h before each step and after the last, then an LSTM's
                  ///< last c
  Tensor gates;   ///< these two are for the backward pass
  Tensor cells;
};

struct RecurrenceGradients {
  Tensor projected;
  Tensor product;  ///< of the state's product with the kernel, at each step
  Tensor initial;
};

/// The score of a key that a mask hides. A query that sees no key then weighs all alike.
inline constexpr double hidden_score = -1e30;

/// The first three are (batch, steps, heads, features). Any mask may be undefined.
struct Attention {
  Tensor query;
  Tensor key;
  Tensor value;
  Tensor query_mask{};  ///< (batch, queries)
  Tensor key_mask{};    ///< (batch, keys)
  Tensor pair_mask{};   ///< (batch, heads, queries, keys), where any size may be 1
};

struct Scoring {
  double scale = 1;
  bool is_causal = false;      ///< query i sees keys 0 to i
  bool zero_if_blind = false;  ///< a query that sees no key gives zeros, and not the mean of the values
  Precision precision = Precision::full;  ///< the op sets this from the PrecisionScope
};

struct AttentionGradients {
  Tensor query;
  Tensor key;
  Tensor value;
};

struct SequenceKernels {
  Unrolled (*recurrent)(const Recurrence& task, bool for_backward);
  /// `dy` is the gradient of the last entries of `unrolled.states`.
  RecurrenceGradients (*recurrent_backward)(const Recurrence& task, const Unrolled& unrolled,
                                            const Tensor& dy);
  /// Neither pass stores more than a block of the scores.
  Tensor (*attention)(const Attention& task, const Scoring& scoring);
  AttentionGradients (*attention_backward)(const Attention& task, const Scoring& scoring, const Tensor& dy);
};

}  // namespace spool::kernels
