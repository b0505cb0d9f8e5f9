#pragma once

#include <vector>

#include "spool/tensor/tensor.hpp"

namespace spool::detail {

/// While it lives, pinned() on this thread keeps the choices that it is passed, or replays earlier ones.
class ChoiceLog {
 public:
  /// Keeps them if `earlier` is null.
  explicit ChoiceLog(const std::vector<Tensor>* earlier);
  ~ChoiceLog();
  ChoiceLog(const ChoiceLog&) = delete;
  ChoiceLog& operator=(const ChoiceLog&) = delete;

  Tensor pass(Tensor choice);
  /// What has been given out so far.
  const std::vector<Tensor>& choices() const { return choices_; }

 private:
  const std::vector<Tensor>* earlier_;
  std::vector<Tensor> choices_;
  ChoiceLog* outer_;
};

}  // namespace spool::detail
