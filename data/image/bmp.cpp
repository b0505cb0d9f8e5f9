// stb_image is compiled in here, with its names private, so it cannot clash with a program's own copy.
#define STB_IMAGE_IMPLEMENTATION
#define STB_IMAGE_STATIC
#define STBI_ONLY_BMP
#define STBI_NO_STDIO
#define STBI_NO_LINEAR
#define STBI_MAX_DIMENSIONS (1 << 28)
#include <stb/stb_image.h>

#include "spool/data/image/codecs.hpp"

namespace spool::detail {
namespace {

/// A number in a BMP's headers, low byte first.
struct BmpField {
  std::size_t at;
  std::size_t size;

  Index in(std::string_view file) const {
    if (file.size() < at + size) fail("is a cut-off BMP");
    Index value = 0;
    for (std::size_t i = size; i-- > 0;) value = value << 8 | static_cast<std::uint8_t>(file[at + i]);
    return value;
  }
  void set(std::string& file, Index value) const {
    for (std::size_t i = 0; i < size; ++i) file[at + i] = static_cast<char>(value >> (8 * i));
  }
};

namespace bmp_field {
constexpr BmpField pixels_at{10, 4}, header_size{14, 4}, width{18, 4}, height{22, 4}, planes{26, 2},
    bits{28, 2}, compression{30, 4}, alpha_mask{66, 4};
// OS/2's first header is shorter.
constexpr BmpField short_width{18, 2}, short_height{20, 2}, short_bits{24, 2};
}  // namespace bmp_field

struct BmpHeader {
  static constexpr Index bit_fields = 3;  ///< the `compression` that has a mask for each channel

  explicit BmpHeader(std::string_view file)
      : size(bmp_field::header_size.in(file)),
        pixels_at(bmp_field::pixels_at.in(file)),
        width((is_short() ? bmp_field::short_width : bmp_field::width).in(file)),
        height(
            static_cast<std::int32_t>((is_short() ? bmp_field::short_height : bmp_field::height).in(file))),
        bits((is_short() ? bmp_field::short_bits : bmp_field::bits).in(file)),
        compression(is_short() ? 0 : bmp_field::compression.in(file)),
        has_alpha(compression == bit_fields && size >= 56 && bmp_field::alpha_mask.in(file) != 0) {}

  bool is_short() const { return size == 12; }
  bool has_palette() const { return bits <= 8; }

  Index size;
  Index pixels_at;
  Index width;
  Index height;  ///< negative if the top row comes first
  Index bits;
  Index compression;
  bool has_alpha;
};

void check_bmp(const BmpHeader& header, Index file_size) {
  if (header.compression != 0 && header.compression != BmpHeader::bit_fields) {
    fail("is a compressed BMP (method {}, where 1 and 2 are RLE); save it uncompressed, or as PNG",
         header.compression);
  }
  if (std::ranges::count(std::array{1, 4, 8, 16, 24, 32}, header.bits) == 0)
    fail("is a BMP of {} bits a pixel; it must have 1, 4, 8, 16, 24 or 32", header.bits);
  if ((!header.is_short() && header.size < 40) || header.pixels_at < 14 + header.size)
    fail("is a damaged or unsupported BMP (its header has {} bytes)", header.size);
  // Rows are padded to four bytes, though some programs leave that off the last.
  const Index row_bits = header.width * header.bits;
  const Index spare = file_size - header.pixels_at - ceil_div(row_bits, 8);
  const Index rows = spare < 0 || row_bits == 0 ? 0 : 1 + spare / (4 * ceil_div(row_bits, 32));
  check_image_size(std::abs(header.height), header.width, rows * header.width);
}

/// The same pixels under a header of version 4, and a palette in which each index is its own grey. stb_image
/// misreads some other headers, keeps the indices to itself, and checks none against a palette's end.
std::string with_plain_header(std::string_view file, const BmpHeader& header) {
  std::string plain = "BM";
  plain.resize(14 + 108);
  for (int grey = 0; header.has_palette() && grey < 256; ++grey) plain.append(4, static_cast<char>(grey));
  bmp_field::pixels_at.set(plain, std::ssize(plain));
  bmp_field::header_size.set(plain, 108);
  bmp_field::width.set(plain, header.width);
  bmp_field::height.set(plain, -std::abs(header.height));  // as stored: stb_image flips byte by byte
  bmp_field::planes.set(plain, 1);
  bmp_field::bits.set(plain, header.bits);
  bmp_field::compression.set(plain, header.compression);
  if (header.compression == BmpHeader::bit_fields)
    file.substr(54).copy(&plain[54], header.has_alpha ? 16 : 12);
  return plain.append(file.substr(static_cast<std::size_t>(header.pixels_at)));
}

Palette palette_of(std::string_view file, const BmpHeader& header) {
  const Index entry_size = header.is_short() ? 3 : 4;
  const Index count = std::min<Index>(256, (header.pixels_at - 14 - header.size) / entry_size);
  if (count == 0) fail("is a damaged BMP (it has no palette)");
  const auto* entry = reinterpret_cast<const std::uint8_t*>(file.data()) + 14 + header.size;
  Palette palette{};
  for (auto& color : std::span(palette).first(static_cast<std::size_t>(count))) {
    color = {entry[2], entry[1], entry[0]};
    entry += entry_size;
  }
  return palette;
}

}  // namespace

DecodedImage decode_bmp(std::string_view file, bool as_stored) {
  const BmpHeader header(file);
  check_bmp(header, std::ssize(file));
  const std::string plain = with_plain_header(file, header);
  const int channels = header.has_palette() ? 1 : header.has_alpha ? 4 : 3;
  int width = 0;
  int height = 0;
  const std::unique_ptr<stbi_uc, void (*)(void*)> decoded(
      stbi_load_from_memory(reinterpret_cast<const stbi_uc*>(plain.data()),
                            static_cast<int>(std::min<std::size_t>(plain.size(), INT32_MAX)), &width, &height,
                            nullptr, channels),
      stbi_image_free);
  if (!decoded) fail("is a damaged or unsupported BMP ({})", stbi_failure_reason());
  Tensor pixels = Tensor::uninitialized({height, width, channels}, DType::uint8);
  const Index row_size = Index{width} * channels;
  for (Index row = 0; row < height; ++row) {
    const Index stored = header.height < 0 ? row : height - 1 - row;
    std::copy_n(decoded.get() + stored * row_size, row_size,
                pixels.mutable_data<std::uint8_t>() + row * row_size);
  }
  return {header.has_palette() && !as_stored ? colors_at(pixels, palette_of(file, header)) : pixels};
}

}  // namespace spool::detail
