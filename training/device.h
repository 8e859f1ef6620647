// All that training needs to know about the device.
#pragma once

#include <ATen/core/Generator.h>
#include <c10/core/Device.h>

#include <functional>
#include <memory>
#include <string>

namespace halfwave::training {

/// Takes "auto", "cpu", "cuda" or "cuda:N". Also turns off TF32 and cuDNN's nondeterministic
/// algorithms, for the whole process.
at::Device open_device(const std::string& name);

/// "CPU", or the GPU's product name.
std::string device_name(at::Device device);

at::Generator make_generator(at::Device device);

struct Gpu;

/// While it lives, the calling thread's work, backward passes included, has a queue of its own on
/// the device, so that several threads can train at once.
class Lane {
 public:
  Lane(at::Device device, bool use_graphs);
  Lane(const Lane&) = delete;
  Lane& operator=(const Lane&) = delete;
  ~Lane();

  /// Runs `step` once, and returns a function that runs it again: with graphs, a replay, which
  /// holds until the next call. `step` must read and write fixed tensors, never wait for the
  /// device, and draw only from `generator`.
  std::function<void()> run_and_record(const std::function<void()>& step,
                                       const at::Generator& generator);

  void synchronize() const;

  [[nodiscard]] at::Device device() const { return device_; }
  [[nodiscard]] bool uses_graphs() const { return uses_graphs_; }

 private:
  at::Device device_;
  bool uses_graphs_;
  bool had_autograd_threads_;
  std::unique_ptr<Gpu> gpu_;
};

}  // namespace halfwave::training
