#include "ops/src/engines/frozen.h"

#include <c10/core/GradMode.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <halfwave/functional.h>

#include <atomic>
#include <map>
#include <mutex>
#include <tuple>

#include "kernels/lru_cache.h"
#include "kernels/plan/cpu_plan.h"
#include "ops/src/gpu.h"
#include "ops/src/selection.h"

namespace halfwave {
namespace {

constexpr int64_t kKeptJobs = 2;
constexpr size_t kMostBytes = size_t{1} << 28;  // For one job. Further pieces are made each time.

struct Pieces {
  std::mutex mutex;
  std::map<int64_t, FilterSpectra> spectra;
  size_t bytes = 0;
};

struct Store {
  explicit Store(const at::Tensor& weight) : owner(weight.unsafeGetTensorImpl()) {}

  const void* owner;  // The tensor that was frozen, which its aliases may outlive.
  std::atomic<bool> thawed;
  LruCache<std::tuple<Problem, Device, Engine, Format, int64_t>, Pieces> jobs{kKeptJobs};
};

// Changes when the values do, as far as torch can tell.
auto stamp_of(const at::Tensor& weight) {
  return std::pair(weight.const_data_ptr(), weight.is_inference() ? 0 : weight._version());
}

// torch gives a tensor's aliases a share of this, so the stamp and the strides are checked.
struct Freeze : c10::BackendMeta {
  Freeze(const at::Tensor& weight, std::shared_ptr<Store> store)
      : stamp(stamp_of(weight)), strides(weight.strides()), store(std::move(store)) {}

  decltype(stamp_of({})) stamp;
  at::DimVector strides;
  std::shared_ptr<Store> store;
};

const Freeze* mark_of(const at::Tensor& weight) {
  return dynamic_cast<const Freeze*>(weight.unsafeGetTensorImpl()->get_backend_meta());
}

std::shared_ptr<Store> store_of(const at::Tensor& weight) {
  const Freeze* mark = mark_of(weight);
  const bool holds = mark != nullptr && is_plain(weight) && !mark->store->thawed &&
                     mark->stamp == stamp_of(weight) && weight.strides().equals(mark->strides);
  return holds ? mark->store : nullptr;
}

void attach(const at::Tensor& weight, std::shared_ptr<Store> store) {
  weight.unsafeGetTensorImpl()->set_backend_meta(
      store ? c10::make_intrusive<Freeze>(weight, std::move(store)) : c10::intrusive_ptr<Freeze>());
}

}  // namespace

FilterSpectra filter_spectra(const Job& job, const at::Tensor& weight, int64_t piece,
                             const std::function<FilterSpectra()>& make) {
  const std::shared_ptr<Store> store = store_of(weight);
  const at::Device device = weight.device();
  const bool on_gpu = gpu::serves(device);
  if (!store || !(on_gpu || device.is_cpu())) return make();

  const bool capturing = on_gpu && gpu::capturing(device);
  const Plan& plan = job.plan;
  // A CPU's workspace follows the threads, but its tiles and pieces follow the limit.
  const int64_t room = plan.cpu ? plan.cpu->workspace_limit : plan.workspace;
  const auto pieces = store->jobs.get({job.problem, job.device, plan.engine, plan.precision, room},
                                      /*pin=*/capturing, [] { return std::make_shared<Pieces>(); });
  const std::scoped_lock lock(pieces->mutex);
  if (const auto found = pieces->spectra.find(piece); found != pieces->spectra.end()) {
    for (const at::Tensor& tensor : found->second) {
      if (on_gpu) gpu::keep_for_stream(tensor);
    }
    return found->second;
  }
  FilterSpectra made = make();
  size_t bytes = pieces->bytes;
  for (const at::Tensor& tensor : made) bytes += tensor.storage().nbytes();
  // What a graph makes has no values until it is replayed.
  if (capturing || bytes > kMostBytes) return made;
  // Other streams may read them from now on.
  if (on_gpu) c10::impl::VirtualGuardImpl(device.type()).getStream(device).synchronize();
  pieces->bytes = bytes;
  return pieces->spectra[piece] = std::move(made);
}

bool is_frozen(const at::Tensor& weight) { return store_of(weight) != nullptr; }

void pass_on_freeze(const at::Tensor& weight, const at::Tensor& operand) {
  const std::shared_ptr<Store> store = store_of(weight);
  if (!store) return;
  if (at::GradMode::is_enabled() && weight.requires_grad()) {
    store->thawed = true;
  } else if (!operand.is_same(weight) && is_plain(operand)) {
    attach(operand, store);
  }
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
