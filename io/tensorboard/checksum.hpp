#pragma once

#include <cstdint>
#include <string_view>

namespace spool::detail {

/// CRC-32C, of less than 2 GiB.
std::uint32_t crc32c(std::string_view bytes);

}  // namespace spool::detail
