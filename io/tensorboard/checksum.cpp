#include "spool/io/tensorboard/checksum.hpp"

#include <isa-l/crc.h>

namespace spool::detail {

std::uint32_t crc32c(std::string_view bytes) {
  // ISA-L only reads the bytes, and leaves both inversions to its caller.
  auto* data = reinterpret_cast<unsigned char*>(const_cast<char*>(bytes.data()));
  return ~crc32_iscsi(data, static_cast<int>(bytes.size()), ~0U);
}

}  // namespace spool::detail
