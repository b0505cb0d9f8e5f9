#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "spool/tensor/tensor.hpp"

namespace spool {

/// The array in a NumPy .npy file, in either byte order and in C or Fortran order.
///
/// bool becomes uint8, float16 becomes float32, and other integers become int32 if every value fits. Complex
/// numbers, text, records and pickled objects are refused.
Tensor load_npy(const std::filesystem::path& path);

void save_npy(const std::filesystem::path& path, const Tensor& array);

/// The arrays of an .npz file, in its order.
class NamedArrays : public std::vector<std::pair<std::string, Tensor>> {
 public:
  using vector::vector;

  bool contains(std::string_view name) const;
  /// A wrong name is an error that lists the right ones.
  const Tensor& operator[](std::string_view name) const;
};

/// The arrays that `numpy.savez` or `savez_compressed` wrote, each read as by load_npy. If `names` are given,
/// only those.
NamedArrays load_npz(const std::filesystem::path& path, const std::vector<std::string>& names = {});

struct SaveNpzOptions {
  bool compress = false;
};

void save_npz(const std::filesystem::path& path, const NamedArrays& arrays, SaveNpzOptions options = {});

}  // namespace spool
