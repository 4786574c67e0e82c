// The part of runtime.cpp that watches memory.
//
// The kernel is compiled with -fsanitize=thread, so it calls a function such as __tsan_read4 before
// each read and write. The sanitizer's own library is not linked: those functions are defined here.
// Each element of an array remembers which threads used it last. Two threads race if they use an
// element, one of them changes it, and no barrier lies between. That is found in whichever order
// the threads happen to run.

enum Role { SCALAR, INPUT, OUTPUT, UNSET_OUTPUT, SHARED };  // As in running.py.

struct History {
  Access write, reads[2], atomics[2];
  bool is_set;
  bool is_agreed;  // Several threads wrote the same value, so it does not matter which was last.
};

struct Array {
  const char* name;  // Only shared arrays have one here.
  Role role;
  char* start;
  int64_t bytes, element, row, margin;
  int64_t grain;      // Each History covers this many bytes.
  History* histories;
  uint32_t* writers;  // For each element of an output and its margins: 1 + the last thread to write.
};
const uint32_t SEVERAL = 1u << 31;  // In `writers`: other threads wrote the element too.

const int MOST_ARRAYS = 64;
static Array arrays[MOST_ARRAYS];
static int array_count;
static uint64_t unset;  // The bytes that fill shared memory when a block starts.
static int64_t shared_bytes;

// Each array lies in the middle of a wide range of addresses of its own. So even a wild index tells
// which array was meant.
static char* ranges;
static int range_bits = 37;

static void reserve_addresses() {
  while (!(ranges = allocate(size_t(MOST_ARRAYS) << range_bits, PROT_NONE)))
    if (--range_bits < 23) give_up("Reserving addresses");
}

static Array& add_array(const char* name, Role role, int64_t bytes, int64_t element, int64_t grain,
                        int64_t margin) {
  if (!ranges) reserve_addresses();
  if (array_count == MOST_ARRAYS) give_up("The kernel has too many arrays");
  char* start = ranges + ((2 * size_t(array_count) + 1) << (range_bits - 1));
  int64_t before = (margin + 0xffff) & ~0xffff, after = (bytes + margin + 0xffff) & ~0xffff;
  if (mprotect(start - before, before + after, PROT_READ | PROT_WRITE)) give_up("Making an array");
  Array& array = arrays[array_count++] = {name, role, start, bytes, element, 0, margin, grain};
  if (role != INPUT) array.histories = (History*)allocate((bytes / grain + 1) * sizeof(History));
  if (role == OUTPUT || role == UNSET_OUTPUT)
    array.writers = (uint32_t*)allocate((bytes + 2 * margin) / element * 4) + margin / element;
  return array;
}

static void clear_shared(Array& array) {
  for (int64_t at = 0; at < array.bytes; at += 8) memcpy(array.start + at, &unset, 8);
  memset(array.histories, 0, (array.bytes / array.grain + 1) * sizeof(History));
}

// Whether nothing makes sure that an earlier access comes before what this thread does now.
static bool is_unordered(Access earlier) {
  if (!earlier.how) return false;
  unsigned mine = me - threads, other = earlier.thread - block * block_size;
  if (other >= block_size) return true;
  if (other == mine || earlier.time < last_barrier) return false;
  return other / 32 != mine / 32 || earlier.time >= me->synced[other % 32];
}

// Two are kept, so that a thread's own access does not hide that of another thread.
static void remember(Access (&kept)[2], Access access) {
  if (is_unordered(kept[0])) kept[1] = kept[0];
  kept[0] = access;
}

static Finding* race;

static void check(Array& array, int64_t at, Access access, Access earlier, bool is_sure = true) {
  if (!is_unordered(earlier)) return;
  Finding* found = find(is_sure ? "race" : "early read", access, earlier, &array - arrays, at);
  if (found && is_sure) race = found;
}

// A write is judged after it has happened, because one that changes nothing races with nothing.
static struct {
  Array* array;
  int64_t at, bytes;
  Access access;
  char before[64];
} last_write;

static void settle_write() {
  if (!last_write.array) return;
  Array& array = *last_write.array;
  last_write.array = nullptr;
  for (int64_t k = 0; k < last_write.bytes; k += array.grain) {
    int64_t at = last_write.at + k;
    History& history = array.histories[at / array.grain];
    Access access = last_write.access, read = history.reads[0];
    if (read.how == READ && read.thread == access.thread && read.time == now) access.how = UPDATE;
    if (race && race->access.thread == access.thread && race->number == at &&
        arrays + race->array == &array && race->access.how == READ && race->access.time == now)
      race->access.how = UPDATE;
    bool is_same = (history.is_set || array.role == OUTPUT) &&
                   k + array.grain <= int64_t(sizeof last_write.before) &&
                   !memcmp(array.start + at, last_write.before + k, array.grain);
    if (is_same) {
      history.is_agreed |= is_unordered(history.write);
      remember(history.reads, access);  // Like a read, it races with a write of another value.
      continue;
    }
    check(array, at, access, history.write);
    for (Access earlier : history.reads) check(array, at, access, earlier);
    for (Access earlier : history.atomics) check(array, at, access, earlier);
    history.write = access, history.is_set = true, history.is_agreed = false;
  }
}

static void copy(void* to, const void* from, size_t bytes) {
  for (size_t k = 0; k < bytes; k++) ((volatile char*)to)[k] = ((const char*)from)[k];
}

static void note_writer(Array& array, int64_t at, int64_t bytes, uint32_t thread) {
  if (!array.writers || at < -array.margin || at + bytes > array.bytes + array.margin) return;
  for (int64_t k = at; k < at + bytes; k += array.element) {
    uint32_t& writer = array.writers[k / array.element];
    writer = (thread + 1) | (writer && writer != thread + 1 ? SEVERAL : 0);
  }
}

static Array* array_at(const void* address) {
  size_t range = (uintptr_t(address) - uintptr_t(ranges)) >> range_bits;
  return range < size_t(array_count) ? arrays + range : nullptr;
}

static void watch(const void* address, int64_t bytes, How how, char* caller) {
  place = caller;
  if (!array_at(address) || !bytes) return;  // It is a thread's own variable.
  Array& array = *array_at(address);
  int index = &array - arrays;
  int64_t start = (char*)address - array.start;
  Access access = access_by(me, caller, how);
  me->has_worked = true, me->has_returned = false;
  // Not before a read: the copy of a struct announces its write, then its read, and then happens.
  if (how != READ) settle_write(), note_writer(array, start, bytes, access.thread);
  if (start < 0 || start + bytes > array.bytes) {
    int64_t outside = start < 0 || start > array.bytes ? start : array.bytes;
    find(how == READ ? "read outside" : "write outside", access, {}, index, outside);
    return;
  }
  if (array.role == INPUT) {
    if (how != READ) find("input", access, {}, index, start);
    return;
  }
  if (bytes < array.grain || start % array.grain) {  // Threads may share an element byte by byte.
    array.histories[start / array.grain].is_set |= how != READ;
    return;
  }
  if (how == WRITE) {
    last_write = {&array, start, bytes, access};
    copy(last_write.before, address, bytes < 64 ? bytes : 64);
    return;
  }
  if (last_write.array == &array && last_write.at < start + bytes &&
      start < last_write.at + last_write.bytes)
    settle_write();
  for (int64_t at = start; at < start + bytes; at += array.grain) {
    History& history = array.histories[at / array.grain];
    if (!history.is_set && array.role != OUTPUT) find("unset", access, {}, index, at);
    if (!history.is_agreed) check(array, at, access, history.write);
    // A plain read beside atomics can be right, as before a loop of atomicCAS.
    for (Access earlier : how == READ ? history.atomics : history.reads)
      check(array, at, access, earlier, earlier.how == WRITE && !history.is_agreed);
    remember(how == READ ? history.reads : history.atomics, access);
  }
}

static void watch_aligned(const void* address, int64_t bytes, How how, char* caller) {
  Array* array = array_at(address);
  if (array && uintptr_t(address) % bytes)
    find("misaligned", access_by(me, caller, how), {}, array - arrays, (char*)address - array->start);
  watch(address, bytes, how, caller);
}

static void* watched_move(void* to, const void* from, size_t bytes, char* caller) {
  watch(from, bytes, READ, caller), watch(to, bytes, WRITE, caller);
  return memmove(to, from, bytes);
}

static void* watched_fill(void* to, int value, size_t bytes, char* caller) {
  watch(to, bytes, WRITE, caller);
  return memset(to, value, bytes);
}

static char* add_shared(const char* name, int64_t bytes, int64_t element, int64_t row, int64_t grain) {
  if ((shared_bytes += bytes) > 48 << 10) stop("too much shared", shared_bytes);
  Array& array = add_array(name, SHARED, bytes, element, grain, 1 << 16);
  array.row = row;
  clear_shared(array);
  return array.start;
}

#define WATCH(n) \
  void __tsan_read##n(void* p) { watch_aligned(p, n, READ, CALLER); } \
  void __tsan_write##n(void* p) { watch_aligned(p, n, WRITE, CALLER); } \
  void __tsan_unaligned_read##n(void* p) { watch(p, n, READ, CALLER); } \
  void __tsan_unaligned_write##n(void* p) { watch(p, n, WRITE, CALLER); }

extern "C" {
WATCH(1) WATCH(2) WATCH(4) WATCH(8) WATCH(16)
void __tsan_read_range(void* p, size_t n) { watch(p, n, READ, CALLER); }
void __tsan_write_range(void* p, size_t n) { watch(p, n, WRITE, CALLER); }
void* nabviz_memcpy(void* to, const void* from, size_t n) { return watched_move(to, from, n, CALLER); }
void* nabviz_memset(void* to, int value, size_t n) { return watched_fill(to, value, n, CALLER); }
void __tsan_init() {}
void __tsan_func_entry(void*) {}
void __tsan_func_exit() {}
void __tsan_vptr_read(void*) {}
void __tsan_vptr_update(void*, void*) {}

void* nabviz_shared(const char* name, size_t bytes, size_t element, size_t row, size_t alignment) {
  return add_shared(name, bytes, element, row, alignment < 4 ? alignment : 4);
}

// All extern __shared__ arrays start at the same address.
void* nabviz_dynamic_shared(const char* name, size_t bytes, size_t element) {
  static char* start;
  return start ? start : start = add_shared(name, bytes, element, 0, 4);
}
}
