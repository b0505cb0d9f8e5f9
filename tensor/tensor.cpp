#include "spool/tensor/tensor.hpp"

#include <atomic>
#include <cmath>
#include <limits>

namespace spool {
namespace {

/// Threads draw ids in blocks, so that making a tensor touches no shared cache line.
std::uint64_t new_id() {
  constexpr std::uint64_t block = 4096;
  static std::atomic<std::uint64_t> next_block{block};
  thread_local std::uint64_t next = 0;
  if (next % block == 0) next = next_block.fetch_add(block, std::memory_order_relaxed);
  return next++;
}

class BorrowedStorage final : public detail::Storage {
 public:
  BorrowedStorage(const void* buffer, std::shared_ptr<const void> owner)
      : buffer_(buffer), owner_(std::move(owner)) {}
  void* data() override { return const_cast<void*>(buffer_); }

 private:
  const void* buffer_;
  std::shared_ptr<const void> owner_;
};

}  // namespace

Tensor::Tensor(const Shape& shape, DType dtype, std::shared_ptr<detail::Storage> storage)
    : storage_(std::move(storage)),
      data_(storage_->data()),
      shape_(shape),
      size_(shape.size()),
      id_(new_id()),
      dtype_(dtype),
      device_(storage_->device()) {}

Tensor Tensor::uninitialized(const Shape& shape, DType dtype, Device device) {
  return {shape, dtype,
          detail::Storage::allocate(static_cast<std::size_t>(shape.size() * size_of(dtype)), device)};
}

const Shape& Tensor::filled_by(const Shape& shape, std::size_t count) {
  if (std::cmp_not_equal(count, shape.size()))
    fail("Tensor: {} values do not fill the shape {}", count, shape);
  return shape;
}

Tensor Tensor::borrow_bytes(const Shape& shape, DType dtype, std::span<const std::byte> bytes,
                            std::shared_ptr<const void> owner) {
  const auto each = static_cast<std::size_t>(size_of(dtype));
  filled_by(shape, bytes.size() / each);
  if (bytes.empty()) return uninitialized(shape, dtype);
  if (bytes.data() == nullptr || reinterpret_cast<std::uintptr_t>(bytes.data()) % each != 0) {
    fail("Tensor::borrow: a buffer of {} must start at a multiple of {} that is not null; received {}", dtype,
         each, fmt::ptr(bytes.data()));
  }
  Tensor result(shape, dtype, std::make_shared<BorrowedStorage>(bytes.data(), std::move(owner)));
  result.borrowed_ = true;
  return result;
}

Tensor Tensor::owned() const {
  Tensor result = *this;
  if (mask_ && mask_->borrowed_) result.mask_ = std::make_shared<const Tensor>(mask_->owned());
  if (!borrowed_) return result;
  result.storage_ = copy_to({}).storage_;
  result.data_ = result.storage_->data();
  result.borrowed_ = false;
  return result;
}

Tensor Tensor::full(const Shape& shape, double value, DType dtype, Device device) {
  if (!device.is_cpu()) return full(shape, value, dtype).copy_to(device);
  Tensor result = uninitialized(shape, dtype);
  visit(dtype, [&]<class T>(T) {
    using Limits = std::numeric_limits<T>;
    if (Limits::is_integer &&
        !(value == std::trunc(value) && value >= Limits::lowest() && value <= Limits::max())) {
      fail("{} cannot hold the value {}; convert the tensor with ops::cast", dtype, value);
    }
    std::fill_n(result.mutable_data<T>(), result.size(), static_cast<T>(value));
  });
  return result;
}

Tensor Tensor::copy_to(Device device) const {
  if (!defined() || is_symbolic()) refuse_access(dtype_);
  const bool has_host_side = device.is_cpu() || device_.is_cpu();
  if (!has_host_side && &device.memory() != &device_.memory()) return copy_to({}).copy_to(device);
  Tensor copy = uninitialized(shape_, dtype_, device);
  if (const Device far = device.is_cpu() ? device_ : device; far.is_cpu()) {
    std::copy_n(bytes().data(), bytes().size(), copy.mutable_bytes().data());
  } else if (size_ > 0) {
    far.memory().copy(device, copy.data_, device_, data_, static_cast<std::size_t>(size_ * size_of(dtype_)));
  }
  return copy;
}

std::span<const std::byte> Tensor::bytes() const {
  if (!defined()) return {};
  if (is_symbolic() || !device_.is_cpu()) refuse_access(dtype_);
  return {static_cast<const std::byte*>(data_), static_cast<std::size_t>(size_ * size_of(dtype_))};
}

std::span<std::byte> Tensor::mutable_bytes() {
  if (borrowed_) refuse_writing();
  return {static_cast<std::byte*>(data_), bytes().size()};
}

Tensor Tensor::detached() const {
  if (is_symbolic()) refuse_access(dtype_);
  Tensor result = *this;
  result.id_ = new_id();
  result.trainable_ = false;
  result.mask_ = nullptr;
  return result;
}

Tensor Tensor::with_mask(const Tensor& mask) const {
  const auto agree = [](Index a, Index b) { return a == b || a == None || b == None; };
  if (mask.defined() && (mask.dtype_ != DType::uint8 || mask.rank() > rank() ||
                         !std::equal(mask.shape_.begin(), mask.shape_.end(), shape_.begin(), agree))) {
    fail("a mask must be uint8, in the shape of the first axes of {}; received {} of shape {}", shape_,
         mask.dtype_, mask.shape_);
  }
  Tensor result = *this;
  result.mask_ = mask.defined() ? std::make_shared<const Tensor>(mask) : nullptr;
  return result;
}

Tensor Tensor::view(const Shape& shape) const {
  if (shape.size() != size_) fail("reshape: shape {} cannot become {}: their sizes differ", shape_, shape);
  Tensor result = detached();
  result.shape_ = shape;
  return result;
}

Tensor Tensor::rows(Index first, Index count) const {
  if (first < 0 || count < 0 || count > shape_[0] - first) {
    fail("rows: {} rows from row {} do not lie within the shape {}", count, first, shape_);
  }
  const Index row_size = shape_.slice(1).size();
  Tensor result = detached();
  result.shape_[0] = count;
  result.size_ = count * row_size;
  result.data_ = static_cast<std::byte*>(data_) + first * row_size * size_of(dtype_);
  return result;
}

void Tensor::refuse_writing() {
  fail("the tensor borrows its elements, so they are read-only; copy them with owned()");
}

void Tensor::refuse_access(DType wanted) const {
  if (!defined()) fail("the tensor is undefined: it was default-constructed or moved from");
  if (is_symbolic())
    fail("the tensor is symbolic, so it has no values. Compute with spool::ops, or in a layer of your own");
  if (!device_.is_cpu())
    fail(R"(the tensor is on {}, whose memory the host cannot reach; copy it with to("cpu"))", device_);
  fail("the tensor holds {}, not {}; convert it with ops::cast", dtype_, wanted);
}

}  // namespace spool
