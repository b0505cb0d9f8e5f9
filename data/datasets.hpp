#pragma once

#include <filesystem>

#include "spool/tensor/tensor.hpp"

namespace spool {

/// The array in an IDX file, plain or gzip. Signed bytes and 16-bit integers become int32.
Tensor load_idx(const std::filesystem::path& path);

namespace datasets {

struct Samples {
  Tensor x{};  ///< uint8 images, (count, 28, 28, 1)
  Tensor y{};  ///< int32 labels from 0 to 9, (count,)
};

struct TrainAndTest {
  Samples train{};
  Samples test{};
};

/// The handwritten digits of LeCun, Cortes and Burges, from a folder of their four IDX files.
///
/// Without a `directory`, it is the first that exists of $SPOOL_DATA/mnist, /usr/share/datasets/mnist and
/// ~/.cache/spool/mnist. Nothing is downloaded.
TrainAndTest mnist(const std::filesystem::path& directory = {});

/// Zalando's pictures of clothes, found in the same way under the name fashion-mnist.
TrainAndTest fashion_mnist(const std::filesystem::path& directory = {});

}  // namespace datasets
}  // namespace spool
