#pragma once

// The part that IDX and .npy files share: numbers of some machine type, one after another.

#include <bit>
#include <functional>
#include <string_view>

#include "spool/tensor/tensor.hpp"

namespace spool::detail {

struct NumberFormat {
  char kind = 'u';  ///< as NumPy spells it: b(ool), i(nt), u(nsigned) or f(loat)
  Index size = 1;   ///< in bytes
  std::endian order = std::endian::native;
};

/// The bytes of a file, in order.
struct ByteStream {
  /// Starts each error.
  std::string_view name{};
  /// Fills as much of a buffer as is left, and returns that count.
  std::function<Index(void* buffer, Index capacity)> read{};
  /// The most that the stream could hold.
  Index most_bytes = 0;

  /// Fills the whole buffer, or fails because the file is cut short.
  void read_exactly(void* buffer, Index count) const;
};

/// The rest of the stream, which must be exactly an array of `shape`, converted as load_npy describes.
Tensor read_array(const ByteStream& stream, const Shape& shape, NumberFormat format);

}  // namespace spool::detail
