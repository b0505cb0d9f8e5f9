#pragma once

#include <array>
#include <filesystem>
#include <string>
#include <string_view>

namespace spool::detail {

/// Red, green and blue, from 0 to 255.
using Colour = std::array<double, 3>;

namespace colours {
inline constexpr Colour white{255, 255, 255};
inline constexpr Colour ink{31, 41, 55};
inline constexpr Colour grey{107, 114, 128};
inline constexpr Colour faint{226, 230, 236};
// These two stay distinct in the common kinds of colour blindness.
inline constexpr Colour blue{24, 96, 176};
inline constexpr Colour orange{224, 112, 24};
}  // namespace colours

/// `colour` at a strength from 0, which is white, to 1.
Colour tint(const Colour& colour, double strength);

struct TextStyle {
  std::string_view anchor = "start";  ///< or "middle" or "end"
  Colour colour = colours::ink;
  double size = 12;
  bool bold = false;
  double angle = 0;  ///< in degrees, clockwise
};

/// A drawing on white. y grows downwards.
class Svg {
 public:
  Svg(double width, double height);

  void box(double x, double y, double width, double height, const Colour& fill, double radius = 0);
  /// `data` is in the language of SVG's paths.
  void path(std::string_view data, const Colour& stroke, double thickness = 1);
  /// `y` is the middle of the letters. Any text is safe: none of it becomes markup.
  void text(double x, double y, std::string_view text, const TextStyle& style = {});
  void save(const std::filesystem::path& path) const;

  /// Enough room for `text` at the default size, in the usual sans-serif fonts.
  static double width_of(std::string_view text);

 private:
  std::string markup_;
};

}  // namespace spool::detail
