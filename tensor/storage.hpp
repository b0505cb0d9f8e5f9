#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "spool/tensor/shape.hpp"

namespace spool {

/// The numbers that tell one derived form of a tensor from another; see Tensor::derived.
using FormKey = std::vector<Index>;

namespace detail {

/// Owns the elements that tensors share: an xtensor container, pooled or moved in by the user.
class Storage {
 public:
  using Form = std::shared_ptr<const void>;

  Storage();
  virtual ~Storage();
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;

  static std::shared_ptr<Storage> allocate(std::size_t bytes);
  virtual void* data() = 0;

  /// Forgets the derived forms and keeps those made from now on. Only a sole owner may make the first call.
  void reset_forms();
  /// What `make` gives, or gave for the same key. Nothing is kept before the first reset_forms().
  Form form(const void* origin, const Shape& shape, const FormKey& key, const std::function<Form()>& make);

 private:
  struct Forms;
  std::unique_ptr<Forms> forms_;
};

template <class Container>
class StorageIn final : public Storage {
 public:
  template <class... Args>
  explicit StorageIn(Args&&... arguments) : container_(std::forward<Args>(arguments)...) {}
  void* data() override { return container_.data(); }

 private:
  alignas(Container) alignas(double) Container container_;
};

}  // namespace detail
}  // namespace spool
