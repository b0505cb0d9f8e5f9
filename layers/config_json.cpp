// Config to and from JSON text. The JSON library is slow to compile, so it stays in this file.

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "spool/layers/config.hpp"

namespace spool {
namespace {

using Json = nlohmann::json;

void check_depth(int depth) {
  if (depth > max_json_depth) fail("JSON may nest at most {} levels deep", max_json_depth);
}

/// A value takes many times the memory of its text, so they are counted in the text.
void check_count(std::string_view text) {
  const auto count = std::ranges::count_if(text, [](char c) { return c == ',' || c == '[' || c == '{'; });
  if (count > max_json_values) fail("JSON may hold at most {} values", max_json_values);
}

Config from_library(const Json& json, int depth) {
  check_depth(depth);
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number_unsigned() && !std::in_range<Index>(json.get<std::uint64_t>()))
    return json.get<double>();
  if (json.is_number_integer()) return json.get<Index>();
  if (json.is_number()) return json.get<double>();
  if (json.is_string()) return json.get_ref<const std::string&>();
  if (json.is_array()) {
    Config list = Config::list();
    for (const Json& item : json) list.push_back(from_library(item, depth + 1));
    return list;
  }
  if (json.is_null()) return {};
  std::vector<std::pair<std::string, Config>> entries;
  for (const auto& entry : json.items())
    entries.emplace_back(entry.key(), from_library(entry.value(), depth + 1));
  return Config::dict(std::move(entries));
}

Json to_library(const Config& config, bool for_file, int depth = 0) {
  if (for_file) check_depth(depth);
  Json json;
  switch (config.kind()) {
    case Config::Kind::null: break;
    case Config::Kind::boolean: return config.boolean();
    case Config::Kind::integer: return config.integer();
    case Config::Kind::text: return config.text();
    case Config::Kind::real:
      if (std::isfinite(config.number())) return config.number();
      if (for_file) fail("an option is {}, which JSON cannot hold", config.number());
      return fmt::to_string(config.number());
    case Config::Kind::list:
      json = Json::array();
      for (const Config& item : config.items()) json.push_back(to_library(item, for_file, depth + 1));
      break;
    case Config::Kind::dict:
      json = Json::object();
      for (std::size_t i = 0; i < config.keys().size(); ++i) {
        json[config.keys()[i]] = to_library(config.items()[i], for_file, depth + 1);
      }
  }
  return json;
}

}  // namespace

Config parse_json(std::string_view text) try {
  check_count(text);
  return from_library(Json::parse(text), 0);
} catch (const Json::exception& error) {
  fail("invalid JSON: {:.300}", error.what());
}

std::string to_json(const Config& config) try {
  std::string text = to_library(config, true).dump(-1, ' ', true);
  check_count(text);
  return text;
} catch (const Json::exception& error) {
  fail("names must be UTF-8: {}", error.what());
}

std::string to_string(const Config& config) {
  constexpr std::size_t longest = 160;
  const std::string text = to_library(config, false).dump(-1, ' ', true, Json::error_handler_t::replace);
  return text.size() <= longest ? text : text.substr(0, longest) + "...";
}

}  // namespace spool
