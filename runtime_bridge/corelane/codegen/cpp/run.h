// One call of a generated function, and the library's entry points.
#pragma once
#include "memory.h"
#include "team.h"

struct Timespec {
  long seconds, nanoseconds;
};
extern "C" int clock_gettime(int, Timespec*);

// An argument of a kernel: a size or an address.
using Word = i64;

struct Run;
using Kernel = void(Run&, const Word*);

constexpr i64 CANCELLED = -1;

// `_Run` in executable.py declares the same fields.
struct Run {
  const Word* constants;
  const Word* arguments;  // The address of each state and input, and then their dynamic sizes.
  Word (*allocate_output)(i64 index, const i64* shape);
  const volatile bool* is_cancelled;
  Workspace* workspace;
  i64 threads;
  void (*report_time)(i64 site, i64 start, i64 duration);  // Null unless it is being profiled.
  i64 failure;  // 0, CANCELLED, or the number of a message.
  i64 details[8];
  Team team;

  // Each method that returns bool returns false after a failure.
  NOINLINE bool fail(i64 message, const i64* values = nullptr, i64 value_count = 0) {
    failure = message;
    for (i64 i = 0; i < value_count; ++i) details[i] = values[i];
    return false;
  }

  NOINLINE bool allocate(Word& address, i64 bytes, i64 message) {
    return (address = Word(workspace->allocate(bytes))) || fail(message);
  }

  NOINLINE void release(Word address) { workspace->release((void*)address); }

  NOINLINE bool call(Kernel* kernel, const Word* words, i64 site) {
    if (*is_cancelled) return fail(CANCELLED);
    i64 start = report_time ? now() : 0;
    kernel(*this, words);
    if (report_time) report_time(site, start, now() - start);
    return !failure;
  }

  // Run `work` on parts of [0, items). `cost` is about how many nanoseconds one item takes.
  NOINLINE void parallel(i64 items, f64 cost, Work work) {
    constexpr f64 MIN_SHARED_NANOSECONDS = 3000, TASK_NANOSECONDS = 30000;
    f64 total = items * cost;
    if (threads > 1 && items > 1 && total >= MIN_SHARED_NANOSECONDS) {
      i64 each = min(max(total / threads / TASK_NANOSECONDS, 1.), 64.);
      team.share(items, min(items, min(threads * each, i64(2 * total / MIN_SHARED_NANOSECONDS))),
                 work);
    } else if (items) {
      work(0, items, 0);
    }
  }

  static i64 now() {
    Timespec time;
    clock_gettime(0, &time);
    return time.seconds * 1000000000ll + time.nanoseconds;
  }
};
static_assert(sizeof(Team) <= 256 && sizeof(Workspace) <= 16, "executable.py reserves this much");

// Memory for the duration of one kernel. If there is none, the run has failed.
template <class T>
class Scratch {
  Run& run;
  Word address;

 public:
  static constexpr i64 NO_MEMORY = 1;  // The number of the first message.

  Scratch(Run& run, i64 size) : run(run) {
    run.allocate(address, count(size, sizeof(T)), NO_MEMORY);
  }
  Scratch(const Scratch&) = delete;
  ~Scratch() {
    if (address) run.release(address);
  }
  operator T*() const { return (T*)address; }
};

// The kernels that restore what the call has overwritten in its states so far.
class UndoLog {
  struct Entry {
    Entry* earlier;
    Kernel* kernel;
    Word words[];
  };
  Entry* last = nullptr;

 public:
  NOINLINE bool add(Run& run, Kernel* kernel, const Word* words, i64 word_count) {
    Word address;
    if (!run.allocate(address, sizeof(Entry) + word_count * sizeof(Word), Scratch<u8>::NO_MEMORY))
      return false;
    Entry* entry = (Entry*)address;
    entry->earlier = last, entry->kernel = kernel, last = entry;
    for (i64 i = 0; i < word_count; ++i) entry->words[i] = words[i];
    return true;
  }

  void undo(Run& run) {
    for (; last; last = last->earlier) last->kernel(run, last->words);
  }
};

static bool program(Run& run, UndoLog& log);

#define EXPORT extern "C" __attribute__((visibility("default")))

EXPORT void corelane_run(Run* run) {
  UndoLog log;
  if (!program(*run, log)) log.undo(*run);
  run->team.dismiss();
  run->workspace->reset();
}

EXPORT void corelane_help(Run* run, i64 thread) { run->team.help(thread); }

EXPORT void corelane_free(Workspace* workspace) { workspace->reset(); }
