#include "spool/autograd/choice_log.hpp"

#include "spool/autograd/record.hpp"

namespace spool {
namespace {

thread_local detail::ChoiceLog* current_log = nullptr;

}  // namespace

detail::ChoiceLog::ChoiceLog(const std::vector<Tensor>* earlier)
    : earlier_(earlier), outer_(std::exchange(current_log, this)) {}

detail::ChoiceLog::~ChoiceLog() { current_log = outer_; }

Tensor detail::ChoiceLog::pass(Tensor choice) {
  // A function that took another branch keeps its own choices; its differences then show the jump.
  if (earlier_ != nullptr && choices_.size() < earlier_->size()) {
    const Tensor& before = (*earlier_)[choices_.size()];
    if (before.shape() == choice.shape() && before.dtype() == choice.dtype()) choice = before;
  }
  choices_.push_back(choice);
  return choice;
}

Tensor pinned(Tensor choice) {
  return current_log != nullptr ? current_log->pass(std::move(choice)) : choice;
}

bool choices_are_pinned() { return current_log != nullptr; }

}  // namespace spool
