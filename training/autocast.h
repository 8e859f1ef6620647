#pragma once

#include <ATen/autocast_mode.h>

namespace halfwave::training {

/// Turns bf16 autocast on or off for this thread while it lives.
class Autocast {
 public:
  Autocast(at::Device device, bool enabled)
      : type_(device.type()), was_enabled_(at::autocast::is_autocast_enabled(type_)) {
    at::autocast::set_autocast_dtype(type_, at::kBFloat16);
    // Cached casts of the weights would outlive the step that changes them.
    at::autocast::set_autocast_cache_enabled(false);
    at::autocast::set_autocast_enabled(type_, enabled);
  }
  Autocast(const Autocast&) = delete;
  Autocast& operator=(const Autocast&) = delete;
  ~Autocast() { at::autocast::set_autocast_enabled(type_, was_enabled_); }

 private:
  at::DeviceType type_;
  bool was_enabled_;
};

}  // namespace halfwave::training
