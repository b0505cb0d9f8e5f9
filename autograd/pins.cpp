#include "spool/autograd/pins.hpp"

#include "spool/autograd/record.hpp"

namespace spool {
namespace {

thread_local detail::Pins* current_pins = nullptr;

}  // namespace

detail::Pins::Pins(const std::vector<Tensor>* earlier)
    : earlier_(earlier), outer_(std::exchange(current_pins, this)) {}

detail::Pins::~Pins() { current_pins = outer_; }

Tensor detail::Pins::pass(Tensor choice) {
  // A function that took another branch keeps its own choices; its differences then show the jump.
  if (earlier_ != nullptr && choices_.size() < earlier_->size()) {
    const Tensor& before = (*earlier_)[choices_.size()];
    if (before.shape() == choice.shape() && before.dtype() == choice.dtype()) choice = before;
  }
  choices_.push_back(choice);
  return choice;
}

Tensor pinned(Tensor choice) {
  return current_pins != nullptr ? current_pins->pass(std::move(choice)) : choice;
}

bool choices_are_pinned() { return current_pins != nullptr; }

}  // namespace spool
