// The threads of one call. The calling thread runs the program and posts each parallel loop.
// Helpers spin until the call ends, and claim tasks as they come. The caller claims tasks too, and
// waits only for those that a helper has begun, so a late or missing helper delays nothing.
#pragma once
#include "scalars.h"

extern "C" int sched_yield();

// A reference to a lambda, so that the code that calls it is compiled only once.
template <class... Arguments>
class Callback {
  const void* closure;
  void (*call)(const void*, Arguments...);

 public:
  template <class F>
  Callback(const F& f) : closure(&f) {
    // Through a copy, or the compiler would read what it captured again after every store.
    call = [](const void* f, Arguments... x) { F (*static_cast<const F*>(f))(x...); };
  }
  void operator()(Arguments... x) const { call(closure, x...); }
};

// Takes the first item, one past the last, and the number of the thread that runs it.
using Work = Callback<i64, i64, i64>;

template <class F>
INLINE void spin_until(F is_done) {
  for (u32 turn = 1; !is_done(); ++turn) {
#ifdef __x86_64__
    __builtin_ia32_pause();
#else
    asm volatile("yield");
#endif
    if (turn % 512 == 0) sched_yield();  // The thread that it waits for may need this core.
  }
}

// Its initial state is all zeros. Padding keeps what different threads write in different lines.
class Team {
  i64 unclaimed, tasks, items;
  const Work* work;
  bool is_dismissed;
  u8 padding[128];
  i64 unfinished;

  bool run_a_task(i64 thread) {
    i64 left = __atomic_load_n(&unclaimed, __ATOMIC_RELAXED);
    do {
      if (!left) return false;
    } while (!__atomic_compare_exchange_n(&unclaimed, &left, left - 1, true, __ATOMIC_ACQUIRE,
                                          __ATOMIC_RELAXED));
    i64 task = tasks - left;
    (*work)(items* task / tasks, items * (task + 1) / tasks, thread);
    __atomic_fetch_sub(&unfinished, 1, __ATOMIC_RELEASE);
    return true;
  }

 public:
  void share(i64 item_count, i64 task_count, const Work& given) {
    items = item_count, unfinished = tasks = task_count, work = &given;
    __atomic_store_n(&unclaimed, task_count, __ATOMIC_RELEASE);
    while (run_a_task(0)) {
    }
    spin_until([&] { return !__atomic_load_n(&unfinished, __ATOMIC_ACQUIRE); });
  }

  void help(i64 thread) {
    spin_until([&] {
      while (run_a_task(thread)) {
      }
      return __atomic_load_n(&is_dismissed, __ATOMIC_RELAXED);
    });
  }

  void dismiss() { __atomic_store_n(&is_dismissed, true, __ATOMIC_RELAXED); }
};
