// Runs a generated function in a process of its own, for a processor that only qemu has.
// It reads and writes arrays, each as its length in bytes and then its bytes. See targets.py.
// It brings the little that it needs of a C library, as building a real one takes minutes.

static i64 system_call(i64 number, i64 first, const void* second = nullptr, i64 third = 0) {
  register i64 x8 asm("x8") = number, x0 asm("x0") = first, x1 asm("x1") = i64(second),
                  x2 asm("x2") = third;
  asm volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2) : "memory");
  return x0;
}
static i64 read(int file, void* to, i64 bytes) { return system_call(63, file, to, bytes); }
static i64 write(int file, const void* from, i64 bytes) {
  return system_call(64, file, from, bytes);
}

static void* malloc(i64 bytes) {
  alignas(64) static u8 heap[1 << 26];
  static i64 used;
  return heap + (used += round_up(bytes, 64)) - round_up(bytes, 64);
}

extern "C" {
int posix_memalign(void** to, unsigned long, unsigned long bytes) { return !(*to = malloc(bytes)); }
void free(void*) {}
int sched_yield() { return 0; }
int clock_gettime(int, Timespec*) { return 0; }
void* memcpy(void* to, const void* from, unsigned long bytes) {
  while (bytes--) ((volatile u8*)to)[bytes] = ((const u8*)from)[bytes];
  return to;
}
void* memset(void* to, int value, unsigned long bytes) {
  while (bytes--) ((volatile u8*)to)[bytes] = value;
  return to;
}
}

struct Array {
  i64 bytes;
  u8* data;
};

static void read_all(void* to, i64 bytes) {
  for (i64 done = 0; done < bytes;) done += read(0, (u8*)to + done, bytes - done);
}

static Array receive() {
  Array array;
  read_all(&array.bytes, 8);
  read_all(array.data = (u8*)malloc(array.bytes + 1), array.bytes);
  return array;
}

static void send(const void* data, i64 bytes) {
  write(1, &bytes, 8);
  for (i64 done = 0; done < bytes;) done += write(1, (const u8*)data + done, bytes - done);
}

static const i64 *ranks, *item_sizes;
static Array output;

static Word allocate_output(i64 index, const i64* shape) {
  if (index) send(output.data, output.bytes);
  output.bytes = item_sizes[index];
  for (i64 axis = 0; axis < ranks[index]; ++axis) output.bytes *= shape[axis];
  send(shape, 8 * ranks[index]);
  return Word(output.data = (u8*)malloc(output.bytes + 1));
}

extern "C" void _start() {
  static Word constants[1024], arguments[64];
  const i64* counts = (i64*)receive().data;
  ranks = (i64*)receive().data, item_sizes = (i64*)receive().data;
  for (i64 i = 0; i < counts[0]; ++i) constants[i] = Word(receive().data);
  for (i64 i = 0; i < counts[1]; ++i) arguments[i] = Word(receive().data);
  Array sizes = receive();
  __builtin_memcpy(arguments + counts[1], sizes.data, sizes.bytes);
  Workspace workspace{};
  bool is_cancelled = false;
  Run run{constants, arguments, allocate_output, &is_cancelled, &workspace, 1};
  corelane_run(&run);
  send(output.data, output.bytes);
  system_call(93, run.failure != 0);
}
