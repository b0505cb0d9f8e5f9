#pragma once

#include <utility>
#include <vector>

#include "spool/autograd/variable.hpp"

namespace spool {

/// When this is destroyed, the variables get back the values that they have now, unless keep() was called.
class Rollback {
 public:
  explicit Rollback(std::vector<Variable> watched) : variables(std::move(watched)) {}
  ~Rollback() {
    for (std::size_t i = 0; i < before_.size(); ++i) {
      if (has_changed(i)) variables[i].overwrite() = before_[i];  // Unlike assign(), this takes no memory
    }
  }
  Rollback(const Rollback&) = delete;
  Rollback& operator=(const Rollback&) = delete;

  bool has_changed(std::size_t i) const { return Tensor(variables[i]).id() != before_[i].id(); }
  void keep() { before_.clear(); }

  const std::vector<Variable> variables;

 private:
  std::vector<Tensor> before_{variables.begin(), variables.end()};
};

}  // namespace spool
