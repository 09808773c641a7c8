// Checks csrc/threads.cpp and csrc/thread_pool.cpp without Python, so that ThreadSanitizer can
// watch. test_threads.py builds and runs it. It prints the name of each check that passes.
#include "threads.h"

#include <cfenv>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <new>
#include <random>
#include <set>
#include <stdexcept>
#include <thread>

#include "cpu/simd/parallel.h"

#if !defined(_WIN32) && !defined(__SANITIZE_THREAD__)  // which allows a child no threads
#define FORKS
#include <sys/wait.h>
#include <unistd.h>
#endif

#define CHECK(condition) \
  ((condition) ? void() : (std::printf("line %d: %s\n", __LINE__, #condition), std::exit(1)))

using namespace sanain;
using namespace std::chrono_literals;
using SANAIN_VARIANT::parallel_for;

std::atomic<Index> allocations{0};

void* operator new(std::size_t bytes) { return ++allocations, std::malloc(bytes); }
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t) noexcept { std::free(memory); }

// Calls body(worker) on so many threads at once. It returns only if they all take part.
template <typename Body>
void meet(int threads, Body body) {
  std::atomic<int> arrived{0};
  parallel_for(threads, threads, [&](int worker, Index) {
    for (++arrived; arrived < threads;) std::this_thread::sleep_for(1ms);
    body(worker);
  });
}

void several_threads_take_part() {
  for (int threads : {2, 5, 3, 140, 2}) {
    std::vector<std::thread::id> ids(threads);
    meet(threads, [&](int worker) { ids.at(worker) = std::this_thread::get_id(); });
    CHECK(int(std::set(ids.begin(), ids.end()).size()) == threads);
    CHECK(ids[0] == std::this_thread::get_id());
    std::this_thread::sleep_for(5ms);  // the helpers fall asleep
  }
}

// The counts are plain integers, so a missing order between threads is a race that shows.
void random_loops(unsigned seed) {
  std::mt19937 random(seed);
  for (int round = 0; round < 400; ++round) {
    const Index count = random() % (round % 4 ? 12 : 3000);
    const int threads = 1 + random() % (round % 2 ? 2 : 9);
    std::vector<int> runs(count), by_worker(std::min<Index>(threads, count));
    parallel_for(count, threads, [&](int worker, Index i) {
      ++runs.at(i), ++by_worker.at(worker);
      if (round % 8 < 4 && i % 500 == 0) std::this_thread::sleep_for(20us);
    });
    CHECK(std::count(runs.begin(), runs.end(), 1) == count);
  }
}

void each_item_runs_once() { random_loops(0); }

void a_slow_thread_loses_its_share() {
  std::atomic<Index> done{0}, by_caller{0};
  parallel_for(64, 2, [&](int worker, Index) {
    if (worker == 0) ++by_caller;
    while (worker == 0 && done < 62) std::this_thread::sleep_for(1ms);
    ++done;
  });
  CHECK(done == 64 && by_caller <= 2);
}

void counts_beyond_32_bits() {
  constexpr Index kCount = (Index(1) << 35) + 5;
  std::atomic<Index> total{0};
  const RunItems add = [](void* sum, int, Index first, Index end) {
    CHECK(0 <= first && first < end && end <= kCount);
    *static_cast<std::atomic<Index>*>(sum) += end - first;
  };
  run_loop(kCount, 3, add, &total);
  CHECK(total == kCount);
}

void nothing_is_allocated() {
  meet(4, [](int) {});
  const Index before = allocations;
  meet(4, [](int) {});
  CHECK(allocations == before);
}

void callers_may_overlap() {
  std::atomic<int> inside{0};
  std::vector<std::thread> callers;
  for (unsigned seed = 1; seed <= 3; ++seed)
    callers.emplace_back([&, seed] {
      meet(2, [&](int) {
        for (++inside; inside < 6;) std::this_thread::sleep_for(1ms);
      });
      random_loops(seed);
    });
  for (std::thread& caller : callers) caller.join();
}

void an_inner_loop_stays_on_its_thread() {
  meet(3, [](int) {
    const std::thread::id outer = std::this_thread::get_id();
    Index sum = 0;
    parallel_for(20, 4, [&](int worker, Index i) {
      std::this_thread::sleep_for(100us);
      CHECK(worker == 0 && std::this_thread::get_id() == outer);
      sum += i;
    });
    CHECK(sum == 190);
  });
}

void helpers_round_as_the_caller_does() {
  for (int mode : {FE_UPWARD, FE_TONEAREST}) {
    std::fesetround(mode);
    meet(3, [&](int) {
      const volatile float one = 1, tiny = 1e-20f;
      CHECK((one + tiny > one) == (mode == FE_UPWARD));
    });
  }
}

void an_exception_reaches_the_caller() {
  bool caught = false;
  try {
    meet(3, [](int worker) {
      if (worker > 0) throw std::range_error("from a helper");
    });
  } catch (const std::range_error&) {
    caught = true;
  }
  CHECK(caught);
  meet(3, [](int) {});
}

#ifdef FORKS
void a_forked_child_has_threads() {
  meet(3, [](int) {});
  if (fork() == 0) alarm(60), meet(3, [](int) {}), _exit(0);
  int status = -1;
  wait(&status);
  CHECK(status == 0);
}
#endif

// The program ends while this caller and its helpers are still busy.
void the_program_may_end_during_a_loop() {
  static std::atomic<bool> started{false};
  std::thread([] {
    while (true) meet(3, [](int) { started = true; });
  }).detach();
  while (!started) std::this_thread::sleep_for(1ms);
}

#define RUN(check) check(), std::puts(#check), std::fflush(stdout)

int main() {
  RUN(several_threads_take_part);
  RUN(each_item_runs_once);
  RUN(a_slow_thread_loses_its_share);
  RUN(counts_beyond_32_bits);
  RUN(nothing_is_allocated);
  RUN(callers_may_overlap);
  RUN(an_inner_loop_stays_on_its_thread);
  RUN(helpers_round_as_the_caller_does);
  RUN(an_exception_reaches_the_caller);
#ifdef FORKS
  RUN(a_forked_child_has_threads);
#endif
  RUN(the_program_may_end_during_a_loop);
}
