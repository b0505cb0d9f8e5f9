#pragma once

#include <functional>
#include <initializer_list>
#include <memory>
#include <vector>

#include "spool/autograd/variable.hpp"

namespace spool {

struct TapeOptions {
  bool persistent = false;               ///< keep the record, so that gradient() can be called again
  bool watch_accessed_variables = true;  ///< watch every trainable Variable unasked
};

/// What a source gets when the target does not depend on it. `none` is an undefined tensor.
enum class Unconnected { error, zero, none };

struct GradientOptions {
  Tensor output_gradients{};  ///< the gradient that flows into the target; ones, if not given
  Unconnected unconnected_gradients = Unconnected::error;
};

/// Records this thread's ops, from its construction until the first gradient(), and differentiates them.
///
/// Tapes nest: one that is still recording records another's backward pass, which gives higher derivatives.
class GradientTape {
 public:
  explicit GradientTape(TapeOptions options = {});
  ~GradientTape();
  GradientTape(const GradientTape&) = delete;
  GradientTape& operator=(const GradientTape&) = delete;

  /// Records what is computed from `tensor` from now on. It must be float32 or float64.
  void watch(const Tensor& tensor);

  /// The gradient of the sum of `target` with respect to each source, in the source's shape. A source
  /// is a watched tensor, a variable that has not changed since it was read, or anything made from them.
  Tensor gradient(const Tensor& target, const Tensor& source, const GradientOptions& options = {});
  Tensor gradient(const Tensor& target, const Variable& source, const GradientOptions& options = {});
  std::vector<Tensor> gradient(const Tensor& target, std::initializer_list<Tensor> sources,
                               const GradientOptions& options = {});
  std::vector<Tensor> gradient(const Tensor& target, const std::vector<Tensor>& sources,
                               const GradientOptions& options = {});
  std::vector<Tensor> gradient(const Tensor& target, const std::vector<Variable>& sources,
                               const GradientOptions& options = {});

  class Record;

 private:
  std::unique_ptr<Record> record_;
};

/// While it lives, the tapes that were recording on this thread see nothing. New ones record as usual.
class PauseRecording {
 public:
  PauseRecording();
  ~PauseRecording();
  PauseRecording(const PauseRecording&) = delete;
  PauseRecording& operator=(const PauseRecording&) = delete;
};

/// The same values, as a constant to every tape.
Tensor stop_gradient(const Tensor& x);

template <class Gradient>
struct ValueAndGrad {
  Tensor value;
  Gradient grad;
};

/// `function(x)` and its gradient at `x`.
ValueAndGrad<Tensor> value_and_grad(const std::function<Tensor(const Tensor&)>& function, const Tensor& x);

/// `function()` and its gradient for each of the variables that it reads.
ValueAndGrad<std::vector<Tensor>> value_and_grad(const std::function<Tensor()>& function,
                                                 const std::vector<Variable>& variables);

}  // namespace spool
