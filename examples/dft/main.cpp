// halfwave-dft: the two-dimensional transform of a text file.
#include <sched.h>

#include <CLI/CLI.hpp>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <functional>
#include <iostream>
#include <system_error>

#include "examples/dft/backends.h"
#include "examples/dft/reader.h"
#include "examples/dft/slabs.h"
#include "examples/dft/writer.h"

namespace halfwave::dft {
namespace {

// Left to itself, CLI11 reads 010 as octal.
std::string to_decimal(std::string& text) {
  char* end = nullptr;
  const int64_t value = std::strtoll(text.c_str(), &end, 10);
  if (text.empty() || *end != '\0') return '"' + text + "\" is not a whole number";
  text = std::to_string(value);
  return "";
}

struct Arguments {
  std::string direction;
  std::string input;
  std::string output;
  std::string backend = "threads";
  std::string method = "fft";
  std::string precision = "fp64";
  int threads = 0;
  int repeats = 1;
  bool timings = false;

  void add_to(CLI::App& app) {
    const auto choice = [&](const char* name, std::string& value, const char* help,
                            const std::vector<std::string>& words) {
      return app.add_option(name, value, help)->check(CLI::IsMember(words))->capture_default_str();
    };
    const auto count = [&](const char* name, int& value, const char* help, int most) {
      app.add_option(name, value, help)
          ->transform(CLI::Validator(to_decimal, ""))
          ->check(CLI::Range(1, most));
    };
    choice("direction", direction, "Reverse divides by width x height", {"forward", "reverse"})
        ->required();
    app.add_option("input", input, "'width height', then rows of numbers or (re,im)")->required();
    app.add_option("output", output, "Written whole, or not at all")->required();
    choice("--backend", backend, "Start mpi under mpirun", {"threads", "mpi", "cuda"});
    choice("--method", method, "sum is the plain summation, on threads", {"fft", "sum"});
    app.add_option("--precision", precision, "fp64, fp32, fp16, bf16 or eXmY")
        ->capture_default_str();
    count("--threads", threads, "Default: all cores, or 1 for each MPI rank", 4096);
    app.add_flag("--timings", timings, "Print each step's seconds on standard error, as JSON");
    count("--repeats", repeats, "Transform this often, and time the median", 1000000);
  }
};

using Backend = std::function<double(Matrix&, const Job&)>;

// Those that a batch system or taskset has left to this process.
int usable_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

Job checked_job(const Arguments& arguments) {
  const int cores = arguments.backend == "mpi" ? 1 : usable_cores();
  const Job job{arguments.direction == "reverse", arguments.precision,
                arguments.threads > 0 ? arguments.threads : cores};
  if (arguments.method == "fft") {
    prepare_library(job, arguments.backend == "cuda");
  } else if (arguments.backend != "threads") {
    throw std::invalid_argument("--method sum runs only with --backend threads");
  } else if (job.precision != "auto" && job.precision != "fp64" && job.precision != "fp32") {
    throw std::invalid_argument("--method sum takes only the precisions fp64 and fp32");
  }
  return job;
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[(values.size() - 1) / 2];
}

void transform_file(const Arguments& arguments, const Backend& backend, bool has_files) {
  const Job job = checked_job(arguments);
  Matrix matrix;
  if (has_files) check_writable(arguments.output);
  const double reading = seconds_of([&] {
    if (has_files) matrix = read_matrix(arguments.input);
  });

  const Matrix original = arguments.repeats > 1 ? matrix : Matrix();
  std::vector<double> in_place(arguments.repeats);
  std::vector<double> with_transfers(arguments.repeats);
  for (int i = 0; i < arguments.repeats; ++i) {
    if (i > 0) matrix = original;
    with_transfers[i] = seconds_of([&] { in_place[i] = backend(matrix, job); });
  }
  if (!has_files) return;

  const double writing = seconds_of([&] { write_matrix(arguments.output, matrix); });
  if (arguments.timings) {
    std::cerr << R"({"read": )" << reading << R"(, "transform": )" << median(in_place)
              << R"(, "with_transfers": )" << median(with_transfers) << R"(, "write": )" << writing
              << "}\n";
  }
}

// In one piece, so that ranks do not mix their lines.
void report(const std::string& message) { std::cerr << "halfwave-dft: " + message + '\n'; }

void transform_on_ranks([[maybe_unused]] const Arguments& arguments) {
#ifdef HALFWAVE_WITH_MPI
  const Ranks ranks;
  try {
    transform_file(arguments, std::bind_front(&Ranks::transform, &ranks), ranks.rank() == 0);
  } catch (const std::exception& error) {
    report("rank " + std::to_string(ranks.rank()) + ": " + error.what());
    Ranks::abort();
  }
#else
  throw std::runtime_error("this build has no mpi back end: install MPI, and build again");
#endif
}

int run(int argc, char** argv) {
  CLI::App app("The two-dimensional discrete Fourier transform of a text file.", "halfwave-dft");
  app.set_version_flag("--version", HALFWAVE_PROGRAM_VERSION);
  Arguments arguments;
  arguments.add_to(app);
  CLI11_PARSE(app, argc, argv);

  // A limit on the size of files then fails the write, which cleans up, and does not kill.
  std::signal(SIGXFSZ, SIG_IGN);
  if (arguments.backend == "mpi") {
    transform_on_ranks(arguments);
  } else {
    const auto by_fft = arguments.backend == "cuda" ? on_gpu : on_threads;
    transform_file(arguments, arguments.method == "sum" ? by_summation : by_fft, true);
  }
  return EXIT_SUCCESS;
}

}  // namespace
}  // namespace halfwave::dft

int main(int argc, char** argv) {
  try {
    const int status = halfwave::dft::run(argc, argv);
    if (!std::cout.flush() || !std::cerr)
      throw std::system_error(errno, std::generic_category(), "cannot write the output");
    return status;
  } catch (const std::bad_alloc&) {
    halfwave::dft::report("out of memory");
  } catch (const std::exception& error) {
    halfwave::dft::report(error.what());
  }
  return EXIT_FAILURE;
}
