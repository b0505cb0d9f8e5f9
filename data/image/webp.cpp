#include <webp/decode.h>
#include <webp/demux.h>

#include "spool/data/image.hpp"
#include "spool/data/image/codecs.hpp"

namespace spool::detail {
namespace {

[[noreturn]] void refuse_webp() { fail("is a damaged or cut-off WebP"); }

/// The content of the first chunk with that name, or nothing.
std::string_view webp_chunk(const WebPDemuxer& chunks, const char* name) {
  WebPChunkIterator found{};
  if (WebPDemuxGetChunk(&chunks, name, 1, &found) == 0) return {};
  const WebPData content = found.chunk;
  WebPDemuxReleaseChunkIterator(&found);
  return {reinterpret_cast<const char*>(content.bytes), content.size};
}

Tensor still_picture(const WebPData& data, const WebPBitstreamFeatures& features) {
  const int channels = features.has_alpha != 0 ? 4 : 3;
  Tensor pixels = Tensor::uninitialized({features.height, features.width, channels}, DType::uint8);
  const auto decode_into = channels == 4 ? WebPDecodeRGBAInto : WebPDecodeRGBInto;
  if (decode_into(data.bytes, data.size, pixels.mutable_data<std::uint8_t>(),
                  static_cast<std::size_t>(pixels.size()), features.width * channels) == nullptr)
    refuse_webp();
  return pixels;
}

/// A frame may cover only a part of the canvas, which leaves the rest clear.
Tensor first_frame(const WebPData& data, const WebPBitstreamFeatures& features) {
  const std::unique_ptr<WebPAnimDecoder, void (*)(WebPAnimDecoder*)> decoder(
      WebPAnimDecoderNew(&data, nullptr), WebPAnimDecoderDelete);
  std::uint8_t* canvas = nullptr;
  int milliseconds = 0;
  if (!decoder || WebPAnimDecoderGetNext(decoder.get(), &canvas, &milliseconds) == 0) refuse_webp();
  Tensor pixels = Tensor::uninitialized({features.height, features.width, 4}, DType::uint8);
  std::copy_n(canvas, pixels.size(), pixels.mutable_data<std::uint8_t>());
  return pixels;
}

}  // namespace

DecodedImage decode_webp(std::string_view file) {
  const WebPData data{reinterpret_cast<const std::uint8_t*>(file.data()), file.size()};
  const std::unique_ptr<WebPDemuxer, void (*)(WebPDemuxer*)> chunks(WebPDemux(&data), WebPDemuxDelete);
  WebPBitstreamFeatures features{};
  if (!chunks || WebPGetFeatures(data.bytes, data.size, &features) != VP8_STATUS_OK) refuse_webp();
  check_image_size(features.height, features.width,
                   max_image_pixels);  // one colour takes a few bytes at any size
  const std::string_view exif = webp_chunk(*chunks, "EXIF");
  const std::optional<int> by_exif = exif.empty() ? std::nullopt : orientation_in_exif(exif);
  return {features.has_animation != 0 ? first_frame(data, features) : still_picture(data, features),
          by_exif ? by_exif : orientation_in_xmp(webp_chunk(*chunks, "XMP "))};
}

}  // namespace spool::detail
