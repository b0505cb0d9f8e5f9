#pragma once

// The part that IDX, .npy, safetensors and ONNX files share: numbers of some machine type, one after another.

#include <bit>

#include "spool/data/files/read_file.hpp"
#include "spool/tensor/tensor.hpp"

namespace spool::detail {

struct NumberFormat {
  char kind = 'u';  ///< as NumPy spells it: b(ool), i(nt), u(nsigned) or f(loat)
  Index size = 1;   ///< in bytes
  std::endian order = std::endian::native;
  bool is_bfloat16 = false;  ///< for which NumPy has no letter
};

inline constexpr NumberFormat bfloat16_format{'f', 2, std::endian::little, true};

/// The rest of the stream, which must be exactly an array of `shape`, converted as load_npy describes.
Tensor read_array(const ByteStream& stream, const Shape& shape, NumberFormat format);

}  // namespace spool::detail
