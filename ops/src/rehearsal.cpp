#include "ops/src/rehearsal.h"

#include <c10/core/Allocator.h>
#include <torch/library.h>

#include <algorithm>
#include <atomic>
#include <future>
#include <thread>

#include "kernels/core/planning/cards.h"
#include "ops/src/gpu.h"

namespace halfwave {
namespace {

// Kernels are chosen by which operands they have and how these are aligned, as their addresses
// tell. So in a rehearsal a meta tensor has one, aligned as a GPU's are. Nothing reads there.
class MetaAllocator : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    alignas(512) static std::byte nowhere;
    return Rehearsal::card() ? c10::DataPtr(&nowhere, c10::kMeta) : stock_->allocate(bytes);
  }
  void copy_data(void* /*to*/, const void* /*from*/, size_t /*bytes*/) const override {}

 private:
  c10::Allocator* stock_ = c10::GetAllocator(c10::kMeta);
};

thread_local std::optional<Rehearsal> for_python;

std::vector<std::string> card_names() {
  std::vector<std::string> names;
  names.reserve(kCards.size());
  for (const Card& card : kCards) names.emplace_back(card.name);
  return names;
}

// With no card, it only drops the one that is under way.
void begin_rehearsal(std::optional<std::string_view> card_name) {
  for_python.reset();
  if (!card_name) return;
  const std::string_view name = *card_name;
  const auto* const card = std::ranges::find(kCards, name, &Card::name);
  TORCH_CHECK_VALUE(card != kCards.end(), "there is no card '", name, "'. The cards are ",
                    c10::Join(", ", card_names()));
  TORCH_CHECK(gpu::serves(c10::kCUDA), "this Halfwave was built without GPU engines");
  for_python.emplace(card->device());
}

// The names of those that it has noted so far.
std::vector<std::string> rehearsed_kernels(bool compile) {
  if (!for_python) return {};
  if (compile) for_python->compile();
  std::vector<std::string> names;
  for (const KernelCall& call : for_python->calls()) names.emplace_back(call.name);
  return names;
}

}  // namespace

thread_local Rehearsal* Rehearsal::current_ = nullptr;

Rehearsal::Rehearsal(const Device& card)
    : outer_(std::exchange(current_, this)), card_(card), device_(c10::kMeta) {
  static auto* const allocator = new MetaAllocator;  // Tensors may outlive any static.
  c10::SetAllocator(c10::kMeta, allocator);
}

void Rehearsal::note(const KernelCall& call, c10::Device device) {
  device_ = device;
  const auto is_same = [&](const KernelCall& other) {
    return other.name == call.name && other.shape == call.shape && other.key == call.key;
  };
  if (std::ranges::any_of(calls_, is_same)) return;
  calls_.push_back(call);
  // What the tables are made from may not outlive the launch.
  if (call.tables) calls_.back().tables = [text = call.tables()] { return text; };
}

void Rehearsal::compile() {
  std::atomic<size_t> next;
  const auto take_turns = [&] {
    for (size_t i = next++; i < calls_.size(); i = next++) {
      try {
        card_ ? gpu::compile(calls_[i], *card_) : gpu::load(calls_[i], device_.value());
      } catch (const KernelError&) {
        if (card_) throw;
      }
    }
  };
  const size_t cores = std::max(std::thread::hardware_concurrency(), 1U);
  std::vector<std::future<void>> threads(std::min(calls_.size(), cores));
  for (std::future<void>& thread : threads) thread = std::async(std::launch::async, take_turns);
  for (std::future<void>& thread : threads) thread.get();
}

TORCH_LIBRARY_FRAGMENT(halfwave, library) {
  library.def("_card_names() -> str[]", &card_names);
  library.def("_begin_rehearsal(str? card) -> ()", &begin_rehearsal);
  library.def("_rehearsed_kernels(bool compile) -> str[]", &rehearsed_kernels);
}

}  // namespace halfwave
