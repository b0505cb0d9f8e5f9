#include <cstdio>  // which jpeglib.h needs, and does not include

// jerror.h depends on the settings in jpeglib.h.
// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "spool/data/image.hpp"
#include "spool/data/image/codecs.hpp"

namespace spool::detail {
namespace {

[[noreturn]] void on_jpeg_error(j_common_ptr jpeg) {
  std::array<char, JMSG_LENGTH_MAX> reason{};
  jpeg->err->format_message(jpeg, reason.data());
  static_cast<ErrorTrap*>(jpeg->client_data)->jump(reason.data());
}

/// After most warnings libjpeg would make pixels up. These few, which cameras and editors cause, lose none.
void on_jpeg_message(j_common_ptr jpeg, int level) {
  const int code = jpeg->err->msg_code;
  const bool is_harmless = code == JWRN_EXTRANEOUS_DATA || code == JWRN_NOT_SEQUENTIAL ||
                           code == JWRN_JFIF_MAJOR || code == JWRN_ADOBE_XFORM;
  if (level < 0 && !is_harmless) on_jpeg_error(jpeg);
}

/// Each scan is a pass over the whole picture, so a small file of many could take minutes.
void limit_scans(j_common_ptr jpeg) {
  if (reinterpret_cast<j_decompress_ptr>(jpeg)->input_scan_number > 500)
    static_cast<ErrorTrap*>(jpeg->client_data)->jump("it has more than 500 scans");
}

/// libjpeg's compressor or decompressor, whose errors go to `trap`.
template <class Codec>
struct Jpeg : Codec {
  explicit Jpeg(std::string_view verdict) : Codec{}, trap(verdict) {
    this->client_data = &trap;
    this->err = jpeg_std_error(&handlers);
    handlers.error_exit = on_jpeg_error;
    handlers.emit_message = on_jpeg_message;
  }
  ~Jpeg() { jpeg_destroy(reinterpret_cast<j_common_ptr>(static_cast<Codec*>(this))); }

  ErrorTrap trap;
  jpeg_error_mgr handlers{};
};

/// Gathers what a compressor writes.
struct JpegOutput : jpeg_destination_mgr {
  JpegOutput()
      : jpeg_destination_mgr{nullptr, 0, [](j_compress_ptr jpeg) { grow(jpeg); }, grow,
                             [](j_compress_ptr) {}} {}

  static boolean grow(j_compress_ptr jpeg) {
    auto& output = *static_cast<JpegOutput*>(jpeg->dest);
    const std::size_t used = output.bytes.size();
    try {
      output.bytes.resize(2 * used + 4096);
    } catch (const std::bad_alloc&) {  // which must not pass through libjpeg
    }
    if (output.bytes.size() == used) ERREXIT1(jpeg, JERR_OUT_OF_MEMORY, 0);
    output.next_output_byte = reinterpret_cast<JOCTET*>(&output.bytes[used]);
    output.free_in_buffer = output.bytes.size() - used;
    return TRUE;
  }

  std::string bytes;
};

std::optional<int> read_orientation(jpeg_saved_marker_ptr markers) {
  std::optional<int> by_xmp;
  for (const auto* marker = markers; marker != nullptr; marker = marker->next) {
    const std::string_view data(reinterpret_cast<const char*>(marker->data), marker->data_length);
    if (data.starts_with("http://ns.adobe.com/xap/1.0/")) by_xmp = orientation_in_xmp(data);
    if (!data.starts_with(exif_signature)) continue;
    if (const std::optional<int> by_exif = orientation_in_exif(data)) return by_exif;
  }
  return by_xmp;
}

}  // namespace

DecodedImage decode_jpeg(std::string_view file) {
  Jpeg<jpeg_decompress_struct> jpeg("is a damaged, cut-off or unsupported JPEG");
  jpeg_progress_mgr progress{};
  progress.progress_monitor = limit_scans;
  jpeg.trap.run([&] {
    jpeg_create_decompress(&jpeg);
    jpeg.progress = &progress;
    jpeg_mem_src(&jpeg, reinterpret_cast<const unsigned char*>(file.data()), file.size());
    jpeg_save_markers(&jpeg, JPEG_APP0 + 1, 0xFFFF);  // EXIF and XMP
    jpeg_read_header(&jpeg, TRUE);
  });
  const Index height = jpeg.image_height;
  const Index width = jpeg.image_width;
  const Index channels = jpeg.num_components;
  if (jpeg.out_color_space == JCS_UNKNOWN) fail("is a JPEG of {} channels; it must have 1, 3 or 4", channels);
  // Huffman codes take a bit at least for a block of 64 pixels. Arithmetic ones may take next to nothing.
  check_image_size(height, width, jpeg.arith_code ? max_image_pixels : 1024 * std::ssize(file));

  Tensor pixels = Tensor::uninitialized({height, width, channels}, DType::uint8);
  jpeg.trap.run([&] {
    jpeg_start_decompress(&jpeg);
    while (jpeg.output_scanline < height) {
      JSAMPROW row = pixels.mutable_data<std::uint8_t>() + jpeg.output_scanline * width * channels;
      jpeg_read_scanlines(&jpeg, &row, 1);
    }
    // Markers may follow the pixels. jpeg_finish_decompress would read those too, but then free them.
    while (!jpeg_input_complete(&jpeg)) jpeg_consume_input(&jpeg);
  });
  return {channels == 4 ? rgb_from_inks(pixels) : pixels, read_orientation(jpeg.marker_list)};
}

std::string encode_jpeg(const Tensor& pixels, int quality) {
  const Index width = pixels.shape()[1];
  const Index channels = pixels.shape()[2];
  if (channels == 4) fail("JPEG has no alpha channel; save a .png");
  if (quality < 1 || quality > 100) fail("quality must be from 1 to 100; received {}", quality);
  JpegOutput output;
  Jpeg<jpeg_compress_struct> jpeg("cannot be encoded as JPEG");
  jpeg.trap.run([&] {
    jpeg_create_compress(&jpeg);
    jpeg.dest = &output;
    jpeg.image_height = static_cast<JDIMENSION>(pixels.shape()[0]);
    jpeg.image_width = static_cast<JDIMENSION>(width);
    jpeg.input_components = static_cast<int>(channels);
    jpeg.in_color_space = channels == 1 ? JCS_GRAYSCALE : JCS_RGB;
    jpeg_set_defaults(&jpeg);
    jpeg_set_quality(&jpeg, quality, TRUE);
    jpeg_start_compress(&jpeg, TRUE);
    while (jpeg.next_scanline < jpeg.image_height) {
      auto* row = const_cast<JSAMPROW>(pixels.data<std::uint8_t>() + jpeg.next_scanline * width * channels);
      jpeg_write_scanlines(&jpeg, &row, 1);
    }
    jpeg_finish_compress(&jpeg);
  });
  return output.bytes.substr(0, output.bytes.size() - output.free_in_buffer);
}

}  // namespace spool::detail
