#include "spool/plots/svg.hpp"

#include <cmath>

#include "spool/data/files/atomic_file.hpp"
#include "spool/data/files/unicode.hpp"
#include "spool/tensor/error.hpp"
#include "spool/tensor/names.hpp"

namespace spool::detail {
namespace {

std::string hex(const Colour& colour) {
  return fmt::format("#{:02x}{:02x}{:02x}", std::lround(colour[0]), std::lround(colour[1]),
                     std::lround(colour[2]));
}

/// What XML cannot hold, such as a control code or a byte that is not UTF-8, becomes the replacement
/// character.
std::vector<std::int32_t> characters_of(std::string_view text) {
  std::vector<std::int32_t> characters = code_points(text);
  for (std::int32_t& code : characters) code = code < ' ' || code == 0xFFFE || code == 0xFFFF ? 0xFFFD : code;
  return characters;
}

std::string escaped(std::string_view text) {
  std::string markup;
  for (const std::int32_t code : characters_of(text)) {
    const bool is_plain = code < 127 && code != '<' && code != '>' && code != '&';
    markup += is_plain ? std::string(1, static_cast<char>(code)) : fmt::format("&#{};", code);
  }
  return markup;
}

}  // namespace

Colour tint(const Colour& colour, double strength) {
  return {std::lerp(255.0, colour[0], strength), std::lerp(255.0, colour[1], strength),
          std::lerp(255.0, colour[2], strength)};
}

Svg::Svg(double width, double height)
    : markup_(fmt::format(R"(<svg xmlns="http://www.w3.org/2000/svg" width="{0:.0f}" height="{1:.0f}" )"
                          R"(viewBox="0 0 {0:.0f} {1:.0f}" font-family="Helvetica, Arial, sans-serif" )"
                          R"(stroke-linecap="round" stroke-linejoin="round">)",
                          width, height)) {
  box(0, 0, std::ceil(width), std::ceil(height), colours::white);
}

void Svg::box(double x, double y, double width, double height, const Colour& fill, double radius) {
  markup_ +=
      '\n' + fmt::format(R"(<rect x="{:.1f}" y="{:.1f}" width="{:.1f}" height="{:.1f}" rx="{}" fill="{}"/>)",
                         x, y, width, height, radius, hex(fill));
}

void Svg::path(std::string_view data, const Colour& stroke, double thickness) {
  markup_ += '\n' + fmt::format(R"(<path d="{}" fill="none" stroke="{}" stroke-width="{}"/>)", data,
                                hex(stroke), thickness);
}

void Svg::text(double x, double y, std::string_view text, const TextStyle& style) {
  const std::string turn =
      style.angle == 0 ? "" : fmt::format(" transform=\"rotate({} {:.1f} {:.1f})\"", style.angle, x, y);
  markup_ +=
      '\n' +
      fmt::format(R"(<text x="{:.1f}" y="{:.1f}" font-size="{}" text-anchor="{}" fill="{}"{}{}>{}</text>)", x,
                  y + 0.35 * style.size, style.size, style.anchor, hex(style.colour),
                  style.bold ? R"( font-weight="bold")" : "", turn, escaped(text));
}

void Svg::save(const std::filesystem::path& path) const {
  if (lower_case(path.extension().native()) != ".svg")
    fail("{}: this picture is SVG, so its name must end in .svg", path.string());
  write_file(path, markup_ + "\n</svg>\n");
}

double Svg::width_of(std::string_view text) {
  double width = 0;
  for (const std::int32_t code : characters_of(text))
    width += (code >= 'A' && code <= 'Z' ? 9 : 6.8) * character_width(code);
  return width;
}

}  // namespace spool::detail
