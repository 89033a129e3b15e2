// Loads a build's kernels on one GPU, and owns the memory in which they report failed checks and prints.
#ifndef LANEWISE_FORMAT1_MODULE_HPP
#define LANEWISE_FORMAT1_MODULE_HPP

#include <memory>

#include "call.hpp"
#include "reports.hpp"

namespace lanewise {
inline namespace format1 {
namespace host {

struct Entries {
    const char *general, *dense;
    Grid block;
};

// Kernels that were compiled together. The first image that suits the GPU is loaded.
struct Unit {
    std::vector<const void*> images;
    std::vector<Entries> kernels;
};

// `Driver` is `Cuda` or `Hip`. Its `Place` identifies a GPU: a context for CUDA, and a device number for HIP.
template <class Driver> class Module {
public:
    using Stream = typename Driver::Stream;

    Module(const Module&) = delete;
    Module& operator=(const Module&) = delete;

    // Waits for the GPU, writes what the kernels printed, and throws the first run-time check that has failed since
    // the last call. No other thread may launch through this object meanwhile.
    void synchronize() {
        const typename Driver::Current current(place_);
        Driver::synchronize();
        Word head[head_words];
        Driver::read(head, reports_, sizeof head);
        if (!head[0] && !head[log_at]) return;
        std::vector<Word> log(std::min<Word>(head[log_at], print_words - 2));
        if (!log.empty()) Driver::read(log.data(), reports_ + sizeof head, log.size() * sizeof(Word));
        clear_reports();
        const std::string text = printed(sites_, log);
        std::fwrite(text.data(), 1, text.size(), stdout);
        std::fflush(stdout);
        if (const unsigned long long lost = head[log_at + 1])
            std::fprintf(stderr, "lanewise: %llu prints were lost: print less, or synchronize more often\n", lost);
        if (head[0]) throw failure_of(sites_, head + 1);
    }

protected:
    // Loads the kernels on the GPU that is current in this thread.
    Module(const std::vector<Unit>& units, std::vector<Site> sites) : place_(Driver::current()), sites_(std::move(sites)) {
        for (const Unit& unit : units) {
            const auto module = Driver::load(unit.images);
            hold([module] { Driver::unload(module); });
            for (const Entries& kernel : unit.kernels)
                kernels_.push_back({Driver::find(module, kernel.general), Driver::find(module, kernel.dense), kernel.block});
        }
        const bool prints = std::any_of(sites_.begin(), sites_.end(), [](const Site& site) { return !std::strcmp(site.code, "print"); });
        reports_ = Driver::allocate((prints ? log_at + print_words : head_words) * sizeof(Word));
        hold([address = reports_] { Driver::release(address); });
        clear_reports();
    }

    ~Module() {
        try {
            synchronize();
        } catch (const std::exception& error) {
            std::fprintf(stderr, "lanewise: a launch failed, and no call of synchronize() reported it\n%s\n", error.what());
        }
        try {
            const typename Driver::Current current(place_);
            held_.clear();
        } catch (const TargetError&) {
            // The context has been destroyed, which freed the modules and the memory.
        }
    }

    // Kernels do not check an `lw.Index`, so the host must. Reading the array back waits for the stream.
    template <class Index = std::int64_t> void lw_check_indices(const View& view, Size bound, Stream stream) const {
        if (view.empty()) return;
        const typename Driver::Current current(place_);
        const auto [start, stop] = view.reach();
        std::vector<Index> copy((stop - start) / sizeof(Index));
        Driver::wait_for(stream);
        Driver::read(copy.data(), start, stop - start);
        check_indices(view, 0, copy.data() + (view.address - start) / sizeof(Index), bound);
    }

    void lw_launch(std::size_t number, Call& call, Grid grid, Stream stream) const {
        const lw_Loaded& kernel = kernels_[number];
        if (grid.x <= 0 || grid.y <= 0 || grid.z <= 0) return;
        if (grid.x > 0x7fffffff || grid.y > 65535 || grid.z > 65535)
            throw ArgumentError("bad-launch", "grid", "at most 2147483647 by 65535 by 65535 blocks",
                                std::to_string(grid.x) + " by " + std::to_string(grid.y) + " by " + std::to_string(grid.z));
        for (const Word word : {Word(0), Word(1), Word(log_at)}) call.pass(reports_ + word * sizeof(Word));
        const bool dense = call.fits_dense_entry && grid.x * kernel.block.x < small_limit;
        const typename Driver::Current current(place_);
        Driver::launch(dense ? kernel.dense : kernel.general, grid, kernel.block, call.packed, stream);
    }

private:
    // The report memory starts with the flag of failure, the failure record, and the print log's two counters.
    static constexpr std::size_t log_at = 1 + failure_words, head_words = log_at + 2;

    // Launchers inherit this name. No record of the user's starts with `lw_`, so it cannot hide one.
    struct lw_Loaded {
        typename Driver::Function general, dense;
        Grid block;
    };

    // Calls `release` when this object is destroyed, even if its constructor throws.
    template <class Release> void hold(Release release) {
        held_.emplace_back(nullptr, [release](void*) { release(); });
    }

    // Waits until the memory is cleared, since the next launch may be on any stream.
    void clear_reports() {
        Driver::clear(reports_, head_words * sizeof(Word));
        Driver::wait_for(nullptr);
    }

    template <class Index>
    static void check_indices(const View& view, std::size_t axis, const Index* first, Size bound) {
        if (axis == view.axes.size()) return Call::index(view.name, *first, bound);
        const auto [size, step] = view.axes[axis];
        for (std::int64_t k = 0; k < (step ? size : 1); ++k)
            check_indices(view, axis + 1, first + k * step / std::int64_t(sizeof(Index)), bound);
    }

    typename Driver::Place place_;
    std::vector<Site> sites_;
    std::vector<std::shared_ptr<void>> held_;
    std::vector<lw_Loaded> kernels_;
    std::uint64_t reports_ = 0;
};

}  // namespace host
}  // namespace format1
}  // namespace lanewise

#endif
