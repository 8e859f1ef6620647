#include "ops/src/engines/common/frozen.h"

#include <halfwave/functional.h>

#include <atomic>
#include <map>
#include <mutex>
#include <tuple>

#include "kernels/cpu/plan/plan.h"
#include "ops/src/conv/selection.h"
#include "ops/src/engines/common/lasting.h"

namespace halfwave {

struct FrozenFilters::Chunks {
  std::mutex mutex;
  at::Tensor weight;  // A copy of that from which the spectra were made.
  std::map<int64_t, FilterSpectra> spectra;
  size_t bytes = 0;
};

namespace {

using Chunks = FrozenFilters::Chunks;

constexpr int64_t kKeptJobs = 2;
constexpr size_t kMostBytes = size_t{1} << 28;  // For one job. Further chunks are made each time.

struct Store {
  explicit Store(const at::Tensor& weight) : owner(weight.unsafeGetTensorImpl()) {}

  const void* owner;  // The tensor that was frozen, which its aliases may outlive.
  std::atomic<bool> thawed;
  LruCache<std::tuple<Problem, Device, Engine, Format, int64_t>, Chunks> jobs{kKeptJobs};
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

std::shared_ptr<Chunks> chunks_of(Store& store, const Job& job, bool pin) {
  const Plan& plan = job.plan;
  // A CPU's workspace follows the threads, but its tiles and chunks follow the limit.
  const int64_t room = plan.cpu ? plan.cpu->workspace_limit : plan.workspace;
  return store.jobs.get({job.problem, job.device, plan.engine, plan.precision, room}, pin,
                        [] { return std::make_shared<Chunks>(); });
}

}  // namespace

FrozenFilters::FrozenFilters(const Job& job, const at::Tensor& weight) {
  const std::shared_ptr<Store> store = store_of(weight);
  const at::Device device = weight.device();
  if (!store || !(device.is_cpu() || (gpu::serves(device) && !gpu::capturing(device)))) return;
  chunks_ = chunks_of(*store, job, /*pin=*/false);
  const std::scoped_lock lock(chunks_->mutex);
  if (chunks_->weight.defined() && chunks_->weight.equal(weight)) return;
  chunks_->spectra.clear();
  chunks_->bytes = 0;
  chunks_->weight = lasting_copy(weight.detach(), device);
}

FilterSpectra FrozenFilters::get(int64_t chunk, const std::function<FilterSpectra()>& make) const {
  if (!chunks_) return make();
  const std::scoped_lock lock(chunks_->mutex);
  auto found = chunks_->spectra.find(chunk);
  if (found == chunks_->spectra.end()) {
    FilterSpectra made = make();
    size_t bytes = chunks_->bytes;
    for (const at::Tensor& tensor : made) bytes += tensor.storage().nbytes();
    if (bytes > kMostBytes) return made;
    for (at::Tensor& tensor : made) {
      if (tensor.is_cuda()) tensor = lasting_copy(tensor, tensor.device());
    }
    chunks_->bytes = bytes;
    found = chunks_->spectra.emplace(chunk, std::move(made)).first;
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
  const std::shared_ptr<Chunks> chunks = chunks_of(*store, job, /*pin=*/capturing);
  const std::scoped_lock lock(chunks->mutex);
  FilterSpectra& kept = chunks->spectra[0];
  if (kept.empty()) {
    if (capturing) return {};
    kept = {lasting_copy(weight.new_zeros({}, at::kByte).expand(bytes), weight.device())};
  }
  gpu::keep_for_stream(kept[0]);
  return kept[0];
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
  attach(weight, mode ? std::make_shared<Store>(weight) : nullptr);
}

}  // namespace halfwave
