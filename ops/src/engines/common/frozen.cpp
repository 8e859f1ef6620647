#include "ops/src/engines/common/frozen.h"

#include <halfwave/functional.h>

#include <atomic>
#include <map>
#include <mutex>
#include <tuple>
#include <utility>

#include "ops/src/engines/common/lasting.h"
#include "ops/src/rehearsal.h"
#include "ops/src/tracking.h"

namespace halfwave {

struct FrozenFilters::Kept {
  std::mutex mutex;
  at::Tensor weight;  // A copy of that from which the spectra were made.
  std::map<int64_t, FilterSpectra> spectra;
  size_t bytes = 0;
  bool captured = false;
};

namespace {

using Kept = FrozenFilters::Kept;

constexpr int64_t kKeptJobs = 2;
constexpr size_t kMostBytes = size_t{1} << 28;  // For one job. Further chunks are made each time.

// Memory that CUDA graphs read and write. It outlives a thaw, as they may.
struct GraphMemory {
  std::mutex mutex;
  std::vector<at::Tensor> tensors;
};

struct Store {
  Store(const at::Tensor& weight, std::shared_ptr<GraphMemory> graphs)
      : owner(weight.unsafeGetTensorImpl()), graphs(std::move(graphs)) {}

  const void* owner;  // The tensor that was frozen, which its aliases may outlive.
  std::shared_ptr<GraphMemory> graphs;
  std::atomic<bool> thawed;
  LruCache<std::tuple<Problem, Device, Engine, Format, int64_t, bool, bool>, Kept> jobs{kKeptJobs};
};

// torch gives a tensor's aliases a share of this. One that has come to hold other values must not
// overwrite the spectra while they are read.
struct Freeze : c10::BackendMeta {
  Freeze(const at::Tensor& weight, std::shared_ptr<Store> store)
      : data(weight.const_data_ptr()), strides(weight.strides()), store(std::move(store)) {}

  const void* data;
  at::DimVector strides;
  std::shared_ptr<Store> store;
};

const Freeze* mark_of(const at::Tensor& weight) {
  return dynamic_cast<const Freeze*>(weight.unsafeGetTensorImpl()->get_backend_meta());
}

std::shared_ptr<Store> store_of(const at::Tensor& weight) {
  const Freeze* mark = mark_of(weight);
  const bool holds = mark != nullptr && is_plain(weight) && !mark->store->thawed &&
                     mark->data == weight.const_data_ptr() &&
                     weight.strides().equals(mark->strides);
  return holds ? mark->store : nullptr;
}

void attach(const at::Tensor& weight, std::shared_ptr<Store> store) {
  weight.unsafeGetTensorImpl()->set_backend_meta(
      store ? c10::make_intrusive<Freeze>(weight, std::move(store)) : c10::intrusive_ptr<Freeze>());
}

std::shared_ptr<Kept> kept_for(Store& store, const Job& job, bool pin) {
  // The chunks follow the workspace limit, and never the number of threads.
  return store.jobs.get({job.problem, job.device, job.engine, job.precision,
                         job.request.workspace_limit, job.checked(), job.request.fixed_sizes},
                        pin, [] { return std::make_shared<Kept>(); });
}

}  // namespace

FrozenFilters::FrozenFilters(const Job& job, const at::Tensor& weight) {
  const std::shared_ptr<Store> store = store_of(weight);
  const at::Device device = weight.device();
  if (!store || !(device.is_cpu() || (gpu::serves(device) && !gpu::capturing(device)))) return;
  kept_ = kept_for(*store, job, /*pin=*/false);
  const std::scoped_lock lock(kept_->mutex);
  if (kept_->weight.defined() && kept_->weight.equal(weight)) return;
  kept_->spectra.clear();
  kept_->bytes = 0;
  kept_->weight = lasting_copy(weight.detach(), device);
}

FilterSpectra FrozenFilters::get(int64_t chunk, const std::function<FilterSpectra()>& make) const {
  if (!kept_) return make();
  const std::scoped_lock lock(kept_->mutex);
  auto found = kept_->spectra.find(chunk);
  if (found == kept_->spectra.end()) {
    FilterSpectra made = make();
    size_t bytes = kept_->bytes;
    for (const at::Tensor& tensor : made) bytes += tensor.storage().nbytes();
    if (bytes > kMostBytes || Rehearsal::has_begun()) return made;
    for (at::Tensor& tensor : made) {
      if (tensor.is_cuda()) tensor = lasting_copy(tensor, tensor.device());
    }
    kept_->bytes = bytes;
    found = kept_->spectra.emplace(chunk, std::move(made)).first;
  }
  for (const at::Tensor& tensor : found->second) {
    if (tensor.is_cuda()) gpu::keep_for_stream(tensor);
  }
  return found->second;
}

at::Tensor frozen_memory(const Job& job, const at::Tensor& weight, int64_t bytes) {
  const std::shared_ptr<Store> store = store_of(weight);
  if (!store || static_cast<size_t>(bytes) > kMostBytes) return {};
  const bool capturing = gpu::capturing(weight.device());
  const std::shared_ptr<Kept> kept = kept_for(*store, job, /*pin=*/capturing);
  const std::scoped_lock lock(kept->mutex);
  FilterSpectra& memory = kept->spectra[0];
  if (memory.empty()) {
    if (capturing) return {};
    memory = {lasting_copy(weight.new_zeros({}, at::kByte).expand(bytes), weight.device())};
  }
  if (capturing && !std::exchange(kept->captured, true)) {
    const std::scoped_lock graphs_lock(store->graphs->mutex);
    store->graphs->tensors.push_back(memory[0]);
  }
  gpu::keep_for_stream(memory[0]);
  return memory[0];
}

void pass_on_freeze(const at::Tensor& weight, const at::Tensor& operand) {
  if (operand.is_same(weight)) return;
  if (auto store = store_of(weight); store && is_plain(operand)) attach(operand, std::move(store));
}

void freeze(const at::Tensor& weight, bool mode) {
  if (!is_plain(weight)) return;
  // Aliases hold the old store too. They may only leave it, since its owner's graphs may read it.
  const Freeze* old = mark_of(weight);
  if (old != nullptr && old->store->owner == weight.unsafeGetTensorImpl()) {
    old->store->thawed = true;
    old->store->jobs.clear();
  }
  if (old == nullptr && !mode) return;
  const auto store = std::make_shared<Store>(
      weight, old != nullptr ? old->store->graphs : std::make_shared<GraphMemory>());
  store->thawed = !mode;
  attach(weight, store);
}

}  // namespace halfwave
