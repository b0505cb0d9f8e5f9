#pragma once

#include <concepts>
#include <memory>
#include <type_traits>
#include <utility>

#include "spool/config/class_info.hpp"
#include "spool/models/history.hpp"
#include "spool/tensor/shape.hpp"

namespace spool {

class Model;
class Replicas;
class SavedState;
struct TrainingRun;

/// Watches or steers fit. Override the hooks that you need; epochs and batches count from 0.
///
/// An exception from a hook ends fit at once, without on_train_end, and leaves the model usable.
class Callback {
 public:
  virtual ~Callback() = default;

  virtual void on_train_begin() {}
  virtual void on_epoch_begin(int /*epoch*/) {}
  virtual void on_train_batch_begin(Index /*batch*/) {}
  /// The logs cover the epoch so far.
  virtual void on_train_batch_end(Index /*batch*/, const Logs& /*logs*/) {}
  /// Runs after validation. What is added to the logs reaches later callbacks and the History.
  virtual void on_epoch_end(int /*epoch*/, Logs& /*logs*/) {}
  /// The logs are those of the last epoch that ended. A `stop_token` may leave them empty.
  virtual void on_train_end(const Logs& /*logs*/) {}

  /// Runs when no hook of any callback is pending: after on_train_begin, each batch and each epoch. At these
  /// points a run can be saved and resumed.
  virtual void on_rest() {}
  /// Lists the members that BackupAndRestore keeps: `state("wait", wait_)`. A resumed run reads them back
  /// after on_train_begin. They are kept under the class's name, without its namespaces.
  virtual void list_state(SavedState& /*state*/) {}

 protected:
  // For the hooks to call.

  const Model& model() const;
  /// Each of them runs the hooks, so print and write files only where `replicas().rank() == 0`.
  const Replicas& replicas() const;
  /// Ends training after this batch, on all replicas. The epoch is still validated and logged.
  void stop_training();
  TrainingRun& run() const;

 private:
  friend struct TrainingRun;
  TrainingRun* run_ = nullptr;
};

/// A callback in fit's options. It takes over a temporary, and borrows a variable, which you can look at
/// afterwards.
class CallbackHandle {
 public:
  template <class T, std::enable_if_t<std::derived_from<std::remove_cvref_t<T>, Callback>, int> = 0>
  CallbackHandle(T&& callback) {
#ifdef __cpp_rtti
    type_ = &typeid(callback);
#else
    type_ = &detail::class_id<std::remove_cvref_t<T>>();
#endif
    if constexpr (std::is_convertible_v<T, Callback&>) {
      callback_ = {std::shared_ptr<void>(), &callback};
    } else {
      callback_ = std::make_shared<std::remove_cvref_t<T>>(std::forward<T>(callback));
    }
  }

  Callback& operator*() const { return *callback_; }
  /// Under -fno-rtti, a callback that was given by a reference to its base class has that one's name.
  std::string class_name() const { return detail::unqualified_name(type_->name()); }

 private:
  const std::type_info* type_ = nullptr;
  std::shared_ptr<Callback> callback_;
};

}  // namespace spool
