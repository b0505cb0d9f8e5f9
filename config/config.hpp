#pragma once

// How an object lists its options once, for checking, saving, loading and printing:
//
//     void fields(Fields& field) {
//       field.required("units", units_);
//       field("use_bias", use_bias_);
//     }
//
// A type can be an option once it has a `to_config` and a `from_config`.

#include <concepts>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "spool/config/class_info.hpp"
#include "spool/tensor/tensor.hpp"

namespace spool {

/// A JSON value. Reading one as the wrong kind throws an Error that shows it.
class Config {
 public:
  enum class Kind { null, boolean, integer, real, text, list, dict };

  Config();
  template <std::same_as<bool> T>
  Config(T value) : Config(Kind::boolean, value, 0) {}
  template <std::integral T, std::enable_if_t<!std::same_as<T, bool>, int> = 0>
  Config(T value) : Config(Kind::integer, static_cast<Index>(value), 0) {}
  Config(double value) : Config(Kind::real, 0, value) {}
  Config(std::string_view text);
  Config(const std::string& text) : Config(std::string_view(text)) {}
  Config(const char* text) : Config(std::string_view(text)) {}
  static Config list(std::vector<Config> items = {});
  /// The keys must differ.
  static Config dict(std::vector<std::pair<std::string, Config>> entries = {});

  Config(const Config& other);
  Config(Config&& other) noexcept;
  Config& operator=(Config other) noexcept;
  ~Config();

  Kind kind() const { return kind_; }
  bool is_null() const { return kind_ == Kind::null; }
  bool is_number() const { return kind_ == Kind::integer || kind_ == Kind::real; }
  bool is_text() const { return kind_ == Kind::text; }
  bool is_list() const { return kind_ == Kind::list; }
  bool is_dict() const { return kind_ == Kind::dict; }

  bool boolean() const;
  Index integer() const;
  double number() const;
  const std::string& text() const;
  /// A list's items, or a dict's values in the order of its keys.
  const std::vector<Config>& items() const;
  const std::vector<std::string>& keys() const;

  /// A dict's value, or null if the key is missing or this is no dict.
  const Config& operator[](std::string_view key) const;
  /// A dict's value, which must be there.
  const Config& at(std::string_view key) const;
  bool contains(std::string_view key) const;
  void set(std::string_view key, Config value);
  void push_back(Config item);

  /// Numbers compare by value, and dicts in any order.
  bool operator==(const Config& other) const;

 private:
  Config(Kind kind, Index integer, double real);
  void expect(bool holds, std::string_view what) const;

  Kind kind_ = Kind::null;
  Index integer_ = 0;
  double real_ = 0;
  std::string text_;
  std::vector<Config> items_;
  std::vector<std::string> keys_;
};

inline constexpr int max_json_depth = 200;
inline constexpr Index max_json_values = 2'000'000;

/// What is past those limits is refused, both ways. Python's NaN and Infinity are read, but not written.
Config parse_json(std::string_view text);
std::string to_json(const Config& config);
/// JSON on one line, cut short if it is long: for messages.
std::string to_string(const Config& config);

/// An object as Keras writes it: `{"module", "class_name", "config", "registered_name"}`.
Config keras_object(std::string_view module, std::string_view class_name, Config config);
/// A user's function as Keras writes it: by name alone.
inline Config keras_function(std::string_view name) { return keras_object("builtins", "function", name); }
/// An object as a call: `Dense(units=3, use_bias=true)`.
std::string describe(std::string_view class_name, const Config& config);

inline Config to_config(Config value) { return value; }
template <std::integral T>
Config to_config(T value) {
  return value;
}
/// A list, with null for None.
Config to_config(const Shape& shape);
/// A list, or null if empty.
Config to_config(const Ints& values);
Config to_config(DType dtype);
inline Config to_config(const std::string& text) { return text; }
/// A number, nested lists of numbers, or null if undefined.
Config to_config(const Tensor& tensor);

inline void from_config(const Config& config, Config& value) { value = config; }
inline void from_config(const Config& config, bool& value) { value = config.boolean(); }
inline void from_config(const Config& config, double& value) { value = config.number(); }
inline void from_config(const Config& config, float& value) { value = static_cast<float>(config.number()); }
inline void from_config(const Config& config, std::string& value) { value = config.text(); }
void from_config(const Config& config, Shape& shape);
void from_config(const Config& config, Ints& values);
void from_config(const Config& config, DType& dtype);
/// As float64. Takes Keras's `__numpy__` and `__tensor__` objects too.
void from_config(const Config& config, Tensor& tensor);

template <std::integral T>
void from_config(const Config& config, T& value) {
  if (!std::in_range<T>(config.integer())) fail("{} is out of range", config.integer());
  value = static_cast<T>(config.integer());
}

template <class T>
Config to_config(const std::vector<T>& values) {
  Config list = Config::list();
  for (const T& value : values) list.push_back(to_config(value));
  return list;
}

template <class T>
void from_config(const Config& config, std::vector<T>& values) {
  values.clear();
  if (!config.is_list()) return from_config(config, values.emplace_back());
  for (const Config& item : config.items()) from_config(item, values.emplace_back());
}

template <class T>
Config to_config(const std::optional<T>& value) {
  return value ? to_config(*value) : Config();
}

template <class T>
void from_config(const Config& config, std::optional<T>& value) {
  value.reset();
  if (!config.is_null()) from_config(config, value.emplace());
}

/// Runs `action`, and puts what `context()` returns in front of the message of an Error that it throws.
template <class Context, class Action>
decltype(auto) in_context(const Context& context, const Action& action) {
  try {
    return action();
  } catch (const Error& error) {
    if (!detail::is_plain_error()) throw;  // a user's own type must reach their handler
    fail("{}: {}", context(), error.what());
  }
}

/// Visits an object's options, to write them into a Config or to read them from one.
class Fields {
 public:
  using List = std::function<void(Fields&)>;

  static Config write(const List& list);
  /// A key that `list` does not mention is refused by name, unless it is null, which means "off" in Keras.
  static void read(const Config& config, const List& list);
  /// Reads nothing, and so only applies the rules.
  static void check(const List& list);

  bool reading() const { return source_ != nullptr; }

  /// An option, which keeps its value if the key is missing. On reading, each of `rules` is then called with
  /// the key and the value, to refuse it or to give it its usual form.
  template <class T, class... Rules>
  void operator()(std::string_view key, T& value, const Rules&... rules) {
    if (!reading()) return written_.set(key, to_config(value));
    if (const Config* found = take(key)) in_context([&] { return key; }, [&] { from_config(*found, value); });
    (rules(key, value), ...);
  }
  /// An option whose key must be there.
  template <class T, class... Rules>
  void required(std::string_view key, T& value, const Rules&... rules) {
    if (reading() && !source_->is_null()) source_->at(key);
    (*this)(key, value, rules...);
  }
  /// An option of Keras's that spool has at one value only: another is refused, and none is written.
  void only(std::string_view key, const Config& value, std::string_view remedy = {});
  /// An option of Keras's that changes no result: it is passed over, and not written.
  void ignore(std::string_view key);

 private:
  const Config* take(std::string_view key);

  const Config* source_ = nullptr;
  std::vector<std::string> taken_;
  Config written_ = Config::dict();
};

}  // namespace spool

template <>
struct fmt::formatter<spool::Config> : spool::FormatsAsString {};
