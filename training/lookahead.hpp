#pragma once

#include <exception>
#include <utility>

#include "spool/training/batches.hpp"

namespace spool {

/// Gives a generator's batches, and can copy the next one to a device that is still working on the last.
class Lookahead {
 public:
  explicit Lookahead(Generator generator) : generator_(std::move(generator)) {}

  std::optional<Batch> next() {
    if (error_) std::rethrow_exception(error_);
    return std::exchange(is_ahead_, false) ? std::exchange(ahead_, {}) : generator_();
  }

  /// An error is kept for next(), so that the step under way ends whole.
  void send_next_to(const Model& model) noexcept {
    is_ahead_ = true;
    try {
      ahead_ = generator_();
      if (ahead_) ahead_ = on_device_of(model, *ahead_);
    } catch (...) {
      error_ = std::current_exception();
    }
  }

 private:
  Generator generator_;
  bool is_ahead_ = false;
  std::optional<Batch> ahead_;
  std::exception_ptr error_;
};

}  // namespace spool
