#include "spool/autograd/readback.hpp"

#include <utility>

#include "spool/autograd/ops/create.hpp"
#include "spool/autograd/ops/shape.hpp"

namespace spool {
namespace {

thread_local Readback* innermost = nullptr;

}  // namespace

void when_read(const Tensor& values, Reader reader) {
  if (innermost == nullptr || values.device().is_cpu()) return reader(values.to_vector());
  innermost->values_.push_back(ops::cast(values.view({values.size()}), DType::float64));
  innermost->readers_.push_back(std::move(reader));
}

Readback::Readback() : outer_(std::exchange(innermost, this)) {}
Readback::~Readback() { innermost = outer_; }

void Readback::finish() {
  const std::vector<Tensor> values = std::exchange(values_, {});
  const std::vector<Reader> readers = std::exchange(readers_, {});
  if (values.empty()) return;
  const Tensor all = ops::concatenate(values).to(Device());
  const double* next = all.data<double>();
  for (std::size_t i = 0; i < readers.size(); next += values[i++].size())
    readers[i]({next, next + values[i].size()});
}

}  // namespace spool
