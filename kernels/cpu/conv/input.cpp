#include "spool/kernels/cpu/conv/input.hpp"

#include "spool/kernels/cpu/threads/parallel.hpp"

namespace spool::kernels::cpu {

template <class T>
InputChunks<T>::InputChunks(const ConvInput& input) : input_(input) {
  if (const auto* normalized = std::get_if<Normalized>(&input)) normalized_.emplace(*normalized);
  if (gated_) zeros_.resize(static_cast<std::size_t>(gated_->x.shape()[-1]));
}

template <class T>
template <class Step>
void InputChunks<T>::for_each_sample(Extent extent, const Step& step) const {
  const Index each = sample_size();
  for (Index at = 0, size = 0; at < extent.size; at += size) {
    const Index sample = (extent.first + at) / each;
    size = std::min(extent.size, (sample + 1) * each - extent.first) - at;
    step(at, size, gated_->gate.data<T>() + sample * std::ssize(zeros_));
  }
}

template <class T>
void InputChunks<T>::apply_gate(Extent extent, const T* x, T* y) const {
  const Index channels = std::ssize(zeros_);
  for_each_sample(extent, [&](Index at, Index size, const T* gate) {
    for_blocks(size, 4 * channels, channels, [&](Index begin, Index end) {
      simd::run(
          simd::Normalize<T>{{end - begin, channels}, x + at + begin, zeros_.data(), {gate}, y + at + begin});
    });
  });
}

template <class T>
const T* InputChunks<T>::read(Extent extent, Scratch<T>& scratch) const {
  if (const auto* tensor = std::get_if<Tensor>(&input_)) return tensor->data<T>() + extent.first;
  T* const values = scratch.reserve(extent.size);
  if (normalized_) normalized_->write(extent.first, extent.size, nullptr, values);
  if (gated_) apply_gate(extent, gated_->x.data<T>() + extent.first, values);
  return values;
}

template <class T>
void InputChunks<T>::announce(Extent extent, Lookahead& ahead) const {
  if (!normalized_) return ahead.add(extent.in(stored(input_)));
  const auto& value = std::get<Normalized>(input_);
  const Index channels = value.norm.mean.size();
  ahead.add(extent.in(value.x, channels));
  for (const Tensor& x : value.joined) ahead.add(extent.in(x, channels));
}

template <class T>
bool InputChunks<T>::passes_early(const Tensor& dx) const {
  const auto& value = std::get<Normalized>(input_);
  return !is_clamp(value.activation) || dx.shape()[-1] != value.norm.mean.size();
}

template <class T>
std::vector<double> InputChunks<T>::backward(Extent extent, T* dx, const Tensor& result) const {
  if (normalized_) {
    const simd::Stored<T> passed = stored_in<T>(result, std::get<Normalized>(input_).norm.mean.size());
    return normalized_->sums(extent.first, extent.size, dx, nullptr,
                             passes_early(result) ? passed + extent.first : nullptr);
  }
  std::vector<double> products;  // for each sample and channel
  if (!gated_) return products;
  const Index channels = std::ssize(zeros_);
  const ChannelRows rows(channels);
  const std::vector<T> zeros = rows.repeat(zeros_.data());
  const T* const x = gated_->x.data<T>() + extent.first;
  for_each_sample(extent, [&](Index start, Index size, const T* /*gate*/) {
    const std::vector<double> sums = rows.sum<T>(size, [&](Index at, simd::Rows block, T* first, T* second) {
      const simd::Upstream<T> from{
          x + start + at, zeros.data(), {zeros.data(), zeros.data()}, nullptr, dx + start + at};
      simd::run(simd::NormalizeSums<T>{block, from, first, second, nullptr});
    });
    products.insert(products.end(), sums.begin() + channels, sums.end());
  });
  apply_gate(extent, dx, dx);
  return products;
}

template <class T>
void InputChunks<T>::conclude(const Chunks& chunks, const std::vector<std::vector<double>>& shares,
                              ConvGradients& result) const {
  if (!normalized_ && !gated_) return;
  std::vector<double> sums(gated_ ? static_cast<std::size_t>(gated_->gate.size()) : shares[0].size());
  for (Index i = 0; i < chunks.count(); ++i) {
    const std::vector<double>& share = shares.data()[i];
    double* const to =
        sums.data() + (gated_ ? chunks.by_inputs(i).x.first / sample_size() * std::ssize(zeros_) : 0);
    std::transform(share.begin(), share.end(), to, to, std::plus());
  }
  if (gated_) result.gate = Tensor(gated_->gate.shape(), std::vector<T>(sums.begin(), sums.end()));
  if (normalized_) result.norm = normalized_->gradient(sums, result.x, passes_early(result.x));
}

template class InputChunks<float>;
template class InputChunks<double>;

}  // namespace spool::kernels::cpu
