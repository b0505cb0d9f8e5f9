#include "spool/kernels/cuda/loops/launch.hpp"

namespace spool::kernels::cuda {
namespace {

/// An input row or column that an output reads. One of constant fill weighs nothing.
template <class T>
struct Tap {
  Index cell;
  T weight;
};

/// A Resampling, as a kernel reads it.
template <class T>
struct Sampler {
  using Taps = std::array<Tap<T>, 2>;

  Sampler(const Resampling& how, const DeviceArray<Affine>& maps, Index channel_count)
      : input(how.input),
        output(how.output),
        channels(channel_count),
        transforms(maps.data()),
        is_shared(how.transforms.size() == 1),
        is_nearest(how.interpolation == Interpolation::nearest),
        fill(how.fill) {}

  SPOOL_GPU const Affine& transform(Index image) const { return transforms[is_shared ? 0 : image]; }
  SPOOL_GPU Taps rows(const Affine& map, Index x, Index y) const {
    return taps(map.yx * static_cast<double>(x) + (map.yy * static_cast<double>(y) + map.y0), input.height);
  }
  SPOOL_GPU Taps columns(const Affine& map, Index x, Index y) const {
    return taps(map.xx * static_cast<double>(x) + map.xy * static_cast<double>(y) + map.x0, input.width);
  }
  SPOOL_GPU Index offset(Index image, const Tap<T>& row, const Tap<T>& column) const {
    return ((image * input.height + row.cell) * input.width + column.cell) * channels;
  }

  SPOOL_GPU Taps taps(double coordinate, Index size) const {
    // A half goes up, even one that rounding left just short.
    const double below = std::floor(is_nearest ? coordinate + (0.5 + 1e-9) : coordinate);
    const T fraction = is_nearest ? 0 : static_cast<T>(coordinate - below);
    const auto cell = static_cast<Index>(below);
    return {tap(cell, 1 - fraction, size), tap(cell + 1, fraction, size)};
  }
  SPOOL_GPU Tap<T> tap(Index cell, T weight, Index size) const {
    if (cell >= 0 && cell < size) return {cell, weight};
    if (fill == Fill::constant || fill == Fill::nearest)
      return {cell < 0 ? 0 : size - 1, fill == Fill::nearest ? weight : 0};
    const Index period = fill == Fill::wrap ? size : 2 * size;
    const Index phase = (cell % period + period) % period;
    return {phase < size ? phase : period - 1 - phase, weight};
  }

  ImageSize input, output;
  Index channels;
  const Affine* transforms;
  bool is_shared, is_nearest;
  Fill fill;
};

template <class In, class T = In>
Tensor resample_as(const Tensor& images, const Resampling& how) {
  const Shape shape{images.shape()[0], how.output.height, how.output.width, images.shape()[3]};
  Tensor result = Tensor::uninitialized(shape, dtype_of<T>, images.device());
  const DeviceArray<Affine> transforms(images.device(), how.transforms);
  const Sampler<T> sampler(how, transforms, shape[3]);
  const T outside = how.fill == Fill::constant ? static_cast<T>(how.fill_value) : 0;
  const In* from = elements<In>(images);
  const Writable<T> to = writable<T>(result);
  for_each(images.device(), result.size(), [=] SPOOL_GPU(Index i) {
    const Index pixel = i / sampler.channels;
    const Index x = pixel % sampler.output.width;
    const Index y = pixel / sampler.output.width % sampler.output.height;
    const Index image = pixel / sampler.output.width / sampler.output.height;
    const auto rows = sampler.rows(sampler.transform(image), x, y);
    const auto columns = sampler.columns(sampler.transform(image), x, y);
    const auto read = [&](const Tap<T>& row, const Tap<T>& column) -> T {
      return from[sampler.offset(image, row, column) + i % sampler.channels];
    };
    const auto along = [&](const Tap<T>& row) {
      return row.weight *
             (columns[0].weight * read(row, columns[0]) + columns[1].weight * read(row, columns[1]));
    };
    const T inside = (rows[0].weight + rows[1].weight) * (columns[0].weight + columns[1].weight);
    if (sampler.is_nearest) {
      to[i] = inside != 0 ? read(rows[0], columns[0]) : outside;
    } else {
      to[i] = along(rows[0]) + along(rows[1]) + outside * (1 - inside);
    }
  });
  return result;
}

/// Many outputs add to one input. So an image's rows are dealt out to a few owners, each of which goes
/// through the outputs in order, and adds what falls on its own rows.
template <class T>
Tensor resample_adjoint_as(const Tensor& pixels, const Resampling& how) {
  const Shape shape{pixels.shape()[0], how.input.height, how.input.width, pixels.shape()[3]};
  Tensor result = filled(shape, 0, pixels.dtype(), pixels.device());
  const DeviceArray<Affine> transforms(pixels.device(), how.transforms);
  const Sampler<T> sampler(how, transforms, shape[3]);
  const Index owners = std::min<Index>(how.input.height, 64);
  const T* from = elements<T>(pixels);
  const Writable<T> to = writable<T>(result);
  for_each(pixels.device(), shape[0] * owners * shape[3], [=] SPOOL_GPU(Index i) {
    const Index channel = i % sampler.channels;
    const Index owner = i / sampler.channels % owners;
    const Index image = i / sampler.channels / owners;
    const Affine map = sampler.transform(image);
    for (Index y = 0; y < sampler.output.height; ++y) {
      for (Index x = 0; x < sampler.output.width; ++x) {
        const Index pixel = (image * sampler.output.height + y) * sampler.output.width + x;
        bool owns_a_row = false;
        for (const Tap<T>& row : sampler.rows(map, x, y)) {
          if (row.cell % owners != owner) continue;
          owns_a_row = true;
          for (const Tap<T>& column : sampler.columns(map, x, y)) {
            if (const T weight = row.weight * column.weight; weight != 0)
              to[sampler.offset(image, row, column) + channel] +=
                  weight * from[pixel * sampler.channels + channel];
          }
        }
        if (!owns_a_row && map.yx == 0)
          break;  // Unless the image turns, the rest of this row reads the same rows
      }
    }
  });
  return result;
}

}  // namespace

Tensor resample(const Tensor& images, const Resampling& resampling) {
  if (images.dtype() == DType::uint8) return resample_as<std::uint8_t, float>(images, resampling);
  return SPOOL_FOR_FLOAT(images.dtype(), resample_as)(images, resampling);
}

Tensor resample_adjoint(const Tensor& pixels, const Resampling& resampling) {
  return SPOOL_FOR_FLOAT(pixels.dtype(), resample_adjoint_as)(pixels, resampling);
}

}  // namespace spool::kernels::cuda
