// A lane's part in moving a region between a tensor's rows and shared memory.
#pragma once

#include "kernels/toeplitz/tiles.cuh"

namespace halfwave {

// Places count from the lane's first vector. It moves that region of `Items` neighbours at once.
template <CopiedRegion Region, TileLayout Layout, Scalar Data, int Items = 1>
class Mover : public TileSamples<Data, (Region.vector > 1), Items> {
 public:
  HW_INLINE Mover(const TileInTensor& tile, char* memory)
      : TileSamples<Data, (Region.vector > 1), Items>(tile, Region.top + own_row(),
                                                      Region.left + own_column()),
        memory_(memory) {}

  HW_INLINE char* shared(TilePlace at) const {
    const int in_group = static_cast<unsigned>(at.row) % Layout.group_rows;
    return memory_ + Layout.offset(Region.top + own_row() + in_group, Region.left + own_column()) +
           Layout.offset(at.row - in_group, at.column) + at.item * Layout.tile;
  }

  // Visits the lane's vectors, up to `AtOnce` at a time, with their turn among those. Each visitor
  // sees all of them before the next one does.
  template <int AtOnce, class... Visit>
  HW_INLINE void for_each_vector(Visit... visits) const {
    constexpr int kRound = divide_up(kTurns, divide_up(kTurns, AtOnce / Items));
    if (is_idle()) return;
    const auto round = [&](unsigned first, auto visit) {
      HW_UNROLL
      for (int i = 0; i < kRound; ++i) {
        TilePlace at = place_of(first + i);
        if (!has_vector(at)) continue;
        HW_UNROLL
        for (; at.item < Items; ++at.item) visit(at, i * Items + at.item);
      }
    };
    HW_ROLLED
    for (int first = 0; first < kTurns; first += kRound) (round(first, visits), ...);
  }

 protected:
  static constexpr int kAcross = Region.lanes_across();
  static constexpr int kDown = Region.lanes_down();
  static constexpr int kTurnsAcross = Region.turns_across();
  static constexpr int kTurns = Region.turns();
  static constexpr int kColumns = Region.columns + Region.overhang();

  static HW_INLINE int own_row() { return (ptx::thread_index() & 31U) / kAcross; }
  static HW_INLINE int own_column() {
    return (ptx::thread_index() & 31U) % kAcross * Region.vector;
  }
  static HW_INLINE bool is_idle() { return own_row() >= lesser(Region.rows, kDown); }

  static HW_INLINE TilePlace place_of(unsigned turn) {
    return {static_cast<int>(turn / kTurnsAcross * kDown),
            static_cast<int>(turn % kTurnsAcross * kAcross * Region.vector)};
  }
  // In most turns the compiler can tell that every lane has one.
  static HW_INLINE bool has_vector(TilePlace at) {
    return (at.row + kDown <= Region.rows || at.row + own_row() < Region.rows) &&
           (at.column + kAcross * Region.vector <= kColumns || at.column + own_column() < kColumns);
  }

 private:
  char* memory_;
};

// Rows of 16-bit samples that start anywhere, as those of an odd width do. Each is copied in the
// aligned vectors that hold it, and shifted into place when it has arrived.
template <CopiedRegion Region, TileLayout Layout, Scalar Data>
class RealigningMover : Mover<Region, Layout, Data> {
 public:
  HW_INLINE RealigningMover(const TileInTensor& tile, char* memory)
      : Base(tile, memory), columns_(tile.sizes.column) {}

  HW_INLINE void fetch() const {
    this->template for_each_vector<64>([&](TilePlace at, int /*turn*/) {
      const int early = misalignment(at);
      const int first = this->position(at).column - early / 2;
      const int samples =
          this->has_row(at) && first > -8 ? lesser(greater(columns_ - first, 0), 8) : 0;
      ptx::start_partial_copy(2 * samples, this->shared(at), this->global(at) - early);
    });
  }

  // The whole warp calls this.
  HW_INLINE void realign() const {
    HW_UNROLL
    for (int turn = 0; turn < Base::kTurns; ++turn) {
      const TilePlace at = Base::place_of(turn);
      const bool has_vector = !Base::is_idle() && Base::has_vector(at);
      Word words[8] = {};
      // The overhang becomes zeros again.
      if (has_vector && at.column + Base::own_column() < Region.columns) {
        load_words<4>(words, this->shared(at));
        load_words<4>(words + 4, this->shared({at.row, at.column + 8}));
      }
      shift_down(words, misalignment(at));
      // What came before the row's start is another row's.
      const int first = this->position(at).column;
      HW_UNROLL
      for (int i = 0; i < 4; ++i)
        words[i] &= first + 2 * i >= 0 ? ~0U : first + 2 * i == -1 ? 0xffff0000 : 0;
      ptx::sync_warp();
      if (has_vector) store_words<4>(words, this->shared(at));
    }
  }

 private:
  using Base = Mover<Region, Layout, Data>;

  HW_INLINE int misalignment(TilePlace at) const {
    return reinterpret_cast<unsigned long long>(this->global({at.row, 0})) % 16;
  }

  static HW_INLINE void shift_down(Word (&words)[8], int bytes) {
    HW_UNROLL
    for (int i = 0; i < 6; ++i) words[i] = (bytes & 8) != 0 ? words[i + 2] : words[i];
    HW_UNROLL
    for (int i = 0; i < 5; ++i) words[i] = (bytes & 4) != 0 ? words[i + 1] : words[i];
    HW_UNROLL
    for (int i = 0; i < 4; ++i)
      words[i] = (1ULL * words[i + 1] << 32 | words[i]) >> (8 * bytes & 31);
  }

  int columns_;
};

}  // namespace halfwave
