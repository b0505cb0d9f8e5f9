#include "spool/data/image_codecs.hpp"

#include <libexif/exif-data.h>
#include <spng.h>
#include <turbojpeg.h>

#include <cstdlib>

#include "spool/data/image.hpp"
#include "spool/data/read_file.hpp"

namespace spool::detail {
namespace {

using Png = std::unique_ptr<spng_ctx, void (*)(spng_ctx*)>;
using Jpeg = std::unique_ptr<void, int (*)(tjhandle)>;

const unsigned char* bytes_of(std::string_view data) {
  return reinterpret_cast<const unsigned char*>(data.data());
}

/// `data` is a JPEG file, or an EXIF block with its signature.
int read_orientation(std::string_view data) {
  const std::unique_ptr<ExifData, void (*)(ExifData*)> exif(exif_data_new(), exif_data_unref);
  if (!exif) throw std::bad_alloc();
  exif_data_unset_option(exif.get(), EXIF_DATA_OPTION_FOLLOW_SPECIFICATION);
  exif_data_load_data(exif.get(), bytes_of(data), static_cast<unsigned>(data.size()));
  const ExifEntry* entry = exif_content_get_entry(exif->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
  if (entry == nullptr || entry->data == nullptr || entry->size < 2) return 1;
  const ExifByteOrder order = exif_data_get_byte_order(exif.get());
  const unsigned code =
      entry->size == 4 ? exif_get_long(entry->data, order) : exif_get_short(entry->data, order);
  return code >= 1 && code <= 8 ? static_cast<int>(code) : 1;
}

/// `most_pixels` is what a file of this size could hold at the format's best compression.
Tensor make_pixels(Index height, Index width, Index channels, Index most_pixels) {
  if (height * width > max_image_pixels)
    fail("has {} by {} pixels; the limit is {} in all", height, width, max_image_pixels);
  if (height * width == 0 || height * width > most_pixels) {
    fail("is damaged or cut short: it cannot hold {} by {} pixels", height, width);
  }
  return Tensor::uninitialized({height, width, channels}, DType::uint8);
}

DecodedImage decode_png(std::string_view file, Index channels) {
  const auto check = [](int status) {
    if (status != 0) fail("is a damaged or cut-off PNG ({})", spng_strerror(status));
  };
  const Png png(spng_ctx_new(0), spng_ctx_free);
  constexpr std::size_t most_metadata = std::size_t{1} << 26;
  check(spng_set_chunk_limits(png.get(), most_metadata, most_metadata));
  check(spng_set_crc_action(png.get(), SPNG_CRC_ERROR, SPNG_CRC_ERROR));
  check(spng_set_png_buffer(png.get(), file.data(), file.size()));
  spng_ihdr header{};
  check(spng_get_ihdr(png.get(), &header));

  const bool grey = channels == 1 && header.color_type == SPNG_COLOR_TYPE_GRAYSCALE && header.bit_depth == 8;
  const bool alpha = channels == 4;
  const int format = grey ? SPNG_FMT_G8 : alpha ? SPNG_FMT_RGBA8 : SPNG_FMT_RGB8;
  DecodedImage image{make_pixels(header.height, header.width, grey || alpha ? channels : 3,
                                 8 * max_deflate_ratio * std::ssize(file))};
  const auto buffer = image.pixels.mutable_bytes();
  check(spng_decode_image(png.get(), buffer.data(), buffer.size(), format, alpha ? SPNG_DECODE_TRNS : 0));

  check(spng_decode_chunks(png.get()));  // EXIF may follow the pixels
  if (spng_exif exif{}; spng_get_exif(png.get(), &exif) == 0) {
    image.orientation = read_orientation(std::string("Exif\0\0", 6).append(exif.data, exif.length));
  }
  return image;
}

/// Some cameras and editors write files that draw a warning although no pixel is lost.
bool is_harmless(std::string_view warning, std::string_view file) {
  const auto says = [&](std::string_view words) { return warning.find(words) != std::string_view::npos; };
  // Only the first warning is reported, so look for the end of the last scan too.
  const bool has_end = file.find("\xFF\xD9", file.rfind("\xFF\xDA")) != std::string_view::npos;
  return has_end &&
         (says("extraneous bytes") || says("Invalid SOS parameters") || says("unknown JFIF revision"));
}

/// Adobe's programs, which write nearly all CMYK files, store 255 for no ink.
Tensor rgb_from_inks(const Tensor& inks) {
  Tensor rgb = Tensor::uninitialized(inks.shape().with(2, 3), DType::uint8);
  const auto* ink = inks.data<std::uint8_t>();
  auto* light = rgb.mutable_data<std::uint8_t>();
  for (Index i = 0; i < inks.size(); i += 4) {
    for (Index c = 0; c < 3; ++c) *light++ = static_cast<std::uint8_t>((ink[i + c] * ink[i + 3] + 127) / 255);
  }
  return rgb;
}

DecodedImage decode_jpeg(std::string_view file, Index channels) {
  const Jpeg jpeg(tjInitDecompress(), tjDestroy);
  if (!jpeg) throw std::bad_alloc();
  const auto check = [&](int status) {
    if (status == 0) return;
    const std::string message = tjGetErrorStr2(jpeg.get());
    if (tjGetErrorCode(jpeg.get()) == TJERR_WARNING && is_harmless(message, file)) return;
    fail("is a damaged, cut-off or unsupported JPEG ({})", message);
  };
  int width = 0;
  int height = 0;
  int subsampling = 0;
  int colors = 0;
  check(tjDecompressHeader3(jpeg.get(), bytes_of(file), file.size(), &width, &height, &subsampling, &colors));

  const bool inks = colors == TJCS_CMYK || colors == TJCS_YCCK;
  const int format = inks ? TJPF_CMYK : channels == 1 ? TJPF_GRAY : TJPF_RGB;
  constexpr Index most_pixels_in_a_byte = 1024;  // a block of 64 takes a bit at least
  Tensor pixels = make_pixels(height, width, tjPixelSize[format], most_pixels_in_a_byte * std::ssize(file));
  const auto decompress = [&](int flags) {
    const int status =
        tjDecompress2(jpeg.get(), bytes_of(file), file.size(), pixels.mutable_data<std::uint8_t>(), width, 0,
                      height, format, TJFLAG_LIMITSCANS | flags);
    check(status);
    return status == 0;
  };
  // After a warning, libjpeg would fill in all the rows that a damaged header claims.
  if (!decompress(TJFLAG_STOPONWARNING)) decompress(0);
  return {inks ? rgb_from_inks(pixels) : pixels, read_orientation(file)};
}

}  // namespace

DecodedImage decode_image(std::string_view file, Index channels) {
  if (file.starts_with("\x89PNG")) return decode_png(file, channels);
  if (file.starts_with("\xFF\xD8")) return decode_jpeg(file, channels);
  if (file.empty()) fail("is empty");
  fail("is neither a PNG nor a JPEG image; convert it to one of those");
}

std::string encode_png(const Tensor& pixels) {
  const auto check = [](int status) {
    if (status != 0) fail("cannot be encoded as PNG ({})", spng_strerror(status));
  };
  const Png png(spng_ctx_new(SPNG_CTX_ENCODER), spng_ctx_free);
  const Index channels = pixels.shape()[2];
  spng_ihdr header{};
  header.height = static_cast<std::uint32_t>(pixels.shape()[0]);
  header.width = static_cast<std::uint32_t>(pixels.shape()[1]);
  header.bit_depth = 8;
  header.color_type = channels == 1   ? SPNG_COLOR_TYPE_GRAYSCALE
                      : channels == 3 ? SPNG_COLOR_TYPE_TRUECOLOR
                                      : SPNG_COLOR_TYPE_TRUECOLOR_ALPHA;
  check(spng_set_option(png.get(), SPNG_ENCODE_TO_BUFFER, 1));
  check(spng_set_ihdr(png.get(), &header));
  check(spng_encode_image(png.get(), pixels.bytes().data(), pixels.bytes().size(), SPNG_FMT_PNG,
                          SPNG_ENCODE_FINALIZE));

  std::size_t size = 0;
  int status = 0;
  const std::unique_ptr<void, void (*)(void*)> file(spng_get_png_buffer(png.get(), &size, &status),
                                                    std::free);
  check(status);
  return {static_cast<const char*>(file.get()), size};
}

std::string encode_jpeg(const Tensor& pixels, int quality) {
  const Index channels = pixels.shape()[2];
  if (channels == 4) fail("JPEG has no alpha channel; save a .png");
  if (quality < 1 || quality > 100) fail("quality must be from 1 to 100; received {}", quality);
  const Jpeg jpeg(tjInitCompress(), tjDestroy);
  unsigned char* buffer = nullptr;
  unsigned long size = 0;
  const int status = tjCompress2(jpeg.get(), pixels.data<std::uint8_t>(), static_cast<int>(pixels.shape()[1]),
                                 0, static_cast<int>(pixels.shape()[0]), channels == 1 ? TJPF_GRAY : TJPF_RGB,
                                 &buffer, &size, channels == 1 ? TJSAMP_GRAY : TJSAMP_420, quality, 0);
  const std::unique_ptr<unsigned char, void (*)(unsigned char*)> file(buffer, tjFree);
  if (status != 0) fail("cannot be encoded as JPEG ({})", tjGetErrorStr2(jpeg.get()));
  return {reinterpret_cast<const char*>(buffer), size};
}

}  // namespace spool::detail
