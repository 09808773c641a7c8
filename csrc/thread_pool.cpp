// A caller borrows a team of helpers for one run. Callers that overlap get a team each.
//
// Teams and helpers are never destroyed. Nothing is then left to do at exit, when a Python thread
// may still be inside a kernel, and a forked child need only forget them.
#include "thread_pool.h"

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>

#ifndef _WIN32
#include <pthread.h>
#endif

namespace sanain::thread_pool {
namespace {

// Long enough to outlast the Python between two kernels, and short enough to leave the cores to
// torch's own threads during a long op.
constexpr std::chrono::microseconds kSpin{200};

const int cores = int(std::thread::hardware_concurrency());

void pause_briefly() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

// One thread, and the state that it shares with whoever has borrowed its team.
class alignas(kApart) Helper {
 public:
  explicit Helper(int worker) : worker_(worker) {
    std::thread([this] { serve(); }).detach();
  }

  void offer(Work work, void* data, bool spins) {
    work_ = work, data_ = data;
    spins_.store(spins, std::memory_order_relaxed);
    if (state_.exchange(offered) == asleep) wake();
  }

  // Withdraws the offer, or else waits until the work is done.
  void finish() {
    if (state_ != offered || !change(offered, idle)) wait_while(working, awaited);
  }

  std::uint64_t loops() const { return loops_; }

  std::atomic<Helper*> next{nullptr};

 private:
  // The helper sleeps in `asleep`, and the caller in `awaited`.
  enum State { idle, asleep, offered, working, awaited };

  [[noreturn]] void serve() {
    while (true) {
      wait_while(idle, asleep);
      if (!change(offered, working)) continue;
      if (work_(data_, worker_)) loops_.fetch_add(1, std::memory_order_relaxed);
      if (state_.exchange(idle) == awaited) wake();
    }
  }

  bool change(State from, State to) { return state_.compare_exchange_strong(from, to); }

  // Spins for a while, and then sleeps under the other name, which asks to be woken.
  void wait_while(State spinning, State sleeping) {
    using Clock = std::chrono::steady_clock;
    if (state_ != spinning) return;
    const Clock::time_point end = Clock::now() + kSpin;
    while (spins_.load(std::memory_order_relaxed) && Clock::now() < end)
      for (int i = 0; i < 32; ++i) {
        pause_briefly();
        if (state_ != spinning) return;
      }
    std::unique_lock held(lock_);
    if (change(spinning, sleeping)) woken_.wait(held, [&] { return state_ != sleeping; });
  }

  void wake() {
    { const std::lock_guard held(lock_); }  // the sleeper holds it until it listens
    woken_.notify_all();
  }

  std::atomic<State> state_{idle};
  std::atomic<bool> spins_{false};
  Work work_ = nullptr;
  void* data_ = nullptr;
  const int worker_;
  std::atomic<std::uint64_t> loops_{0};
  std::mutex lock_;
  std::condition_variable woken_;
};

struct alignas(kApart) Team {
  std::atomic<bool> borrowed{true};
  std::atomic<Helper*> first{nullptr};
  std::atomic<Team*> next{nullptr};
};

std::atomic<Team*> teams{nullptr};

#ifndef _WIN32
[[maybe_unused]] const int on_fork = pthread_atfork(nullptr, nullptr, [] { teams = nullptr; });
#endif

// Takes the oldest free team, so that a single caller always meets the same threads.
Team& borrow() {
  for (std::atomic<Team*>* link = &teams;; link = &link->load()->next) {
    Team* team = *link;
    if (!team) {
      auto made = std::make_unique<Team>();
      if (link->compare_exchange_strong(team, made.get())) return *made.release();
    }
    if (!team->borrowed.exchange(true)) return *team;
  }
}

// Returns null if the system gives no more threads. The work is then shared among fewer.
Helper* hire(int worker) {
  try {
    return new Helper(worker);
  } catch (const std::exception&) {
    return nullptr;
  }
}

}  // namespace

void run(int workers, Work work, void* data) {
  Team& team = borrow();
  const bool spins = workers <= cores;  // otherwise a spinning thread keeps a working one waiting
  int offers = 0;
  for (std::atomic<Helper*>* link = &team.first; offers + 1 < workers; ++offers) {
    if (!*link) *link = hire(offers + 1);
    Helper* const helper = *link;
    if (!helper) break;
    helper->offer(work, data, spins);
    link = &helper->next;
  }
  work(data, 0);
  for (Helper* helper = team.first; offers-- > 0; helper = helper->next) helper->finish();
  team.borrowed.store(false, std::memory_order_release);
}

std::vector<std::uint64_t> loops_of_helpers() {
  std::vector<std::uint64_t> loops;
  for (const Team* team = teams; team; team = team->next)
    for (const Helper* helper = team->first; helper; helper = helper->next)
      loops.push_back(helper->loops());
  return loops;
}

}  // namespace sanain::thread_pool
