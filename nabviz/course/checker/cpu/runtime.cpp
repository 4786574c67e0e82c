// The program that runs one launch of a student's kernel. running.py writes its input and reads its
// output. It is compiled once, and uses only the C library.
//
// Blocks run one after another. Each thread of a block is a fibre, which runs until it must wait
// for other threads. memory.h watches what the threads read and write.

#undef _FORTIFY_SOURCE     // Its longjmp refuses to jump to another stack.
#define _XOPEN_SOURCE 700  // macOS has makecontext only with this.
#define _DARWIN_C_SOURCE
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <ucontext.h>
#include <unistd.h>

#define CALLER ((char*)__builtin_return_address(0))

struct Triple { unsigned x, y, z; };
struct Line { char* address; intptr_t number; };
extern "C" {
Triple threadIdx, blockIdx, blockDim, gridDim;
void nabviz_launch(void** arguments);
extern Line nabviz_lines[] __asm__("nabviz_lines");  // building.py adds this table to the kernel.
}

enum State { READY, AT_BARRIER, IN_WARP, ASKS_WHO_IS_ACTIVE, ENDED };
struct Thread {
  jmp_buf context;
  State state;
  char* place;       // The code at which it waits.
  bool has_worked;   // It has used an array or a barrier.
  bool has_returned; // The last thing that it did was a return statement.
  unsigned atomics;
  unsigned mask, members;   // The lanes that it asked to meet, and those that came.
  uint64_t value, met[32];  // What it brought to the meeting, and what each lane brought.
  uint32_t synced[32];      // It has waited for all that each lane did before this time.
};

static Thread *threads, *me;
static unsigned block_size, block;  // Blocks and threads are numbered with x running fastest.
static uint32_t now = 1, last_barrier;  // The time goes up by one whenever threads meet.
static char* place;                     // The student's code that ran last.
static bool is_reversed, used_atomics, used_fence;
static jmp_buf scheduler;

// Findings.

enum How : uint8_t { NOTHING, READ, WRITE, UPDATE, ATOMIC };
struct Access {
  uint32_t thread, time;  // The thread's number counts through the whole grid.
  int32_t place;          // Relative to nabviz_launch.
  How how;
};
struct Finding {
  const char* kind;
  Access access, other;
  int array;
  int64_t number;  // With an array, the offset into it in bytes.
};
static Finding findings[32];
static int finding_count;

static Access access_by(Thread* thread, char* at, How how = NOTHING) {
  uint32_t number = block * block_size + uint32_t(thread - threads);
  return {number, now, at ? int32_t(at - (char*)nabviz_launch) : 0, how};
}

// Only the first finding of each kind is kept. Returns null for the later ones.
static Finding* find(const char* kind, Access access, Access other = {}, int array = -1,
                     int64_t number = 0) {
  for (int k = 0; k < finding_count; k++)
    if (!strcmp(findings[k].kind, kind)) return nullptr;
  return &(findings[finding_count++] = {kind, access, other, array, number});
}

[[noreturn]] static void report();
[[noreturn]] static void stop(const char* kind, int64_t number = 0) {
  find(kind, access_by(me, place), {}, -1, number);
  report();
}

[[noreturn]] static void give_up(const char* what) {
  perror(what);
  _exit(1);
}

static char* allocate(size_t bytes, int protection = PROT_READ | PROT_WRITE) {
  void* memory = mmap(nullptr, bytes, protection, MAP_PRIVATE | MAP_ANON | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED && protection != PROT_NONE) give_up("Allocating memory");
  return memory == MAP_FAILED ? nullptr : (char*)memory;
}

#include "memory.h"

// Threads that wait.

static void wait_as(State state, char* at) {
  settle_write();
  me->state = state, me->place = place = at;
  if (!_setjmp(me->context)) _longjmp(scheduler, 1);
}

static int lane() { return (me - threads) % 32; }

static void meet_in_warp(unsigned mask, const void* value, size_t bytes, char* at) {
  place = at;
  if (!(mask >> lane() & 1)) stop("not in mask", mask);
  me->mask = mask, me->value = 0, me->has_returned = false;
  memcpy(&me->value, value, bytes);
  wait_as(IN_WARP, at);
}

static int yes_votes;

static void meet_in_block(int vote, char* at) {
  me->value = vote != 0, me->has_worked = true, me->has_returned = false;
  wait_as(AT_BARRIER, at);
}

static char printed[2000];
static size_t printed_bytes;  // It also counts what did not fit.

extern "C" {
void __syncthreads() { meet_in_block(0, CALLER); }
void __syncwarp(unsigned mask) { meet_in_warp(mask, &mask, 0, CALLER); }
int nabviz_lane() { return lane(); }
void nabviz_return() { me->has_returned = true, me->place = CALLER; }
void nabviz_fence() { used_fence = true; }
void nabviz_assert(bool holds) { if (!holds) place = CALLER, stop("assert"); }
long long clock64() { static long long ticks; return ticks += 100; }
void __sanitizer_cov_trace_pc() { place = CALLER; }  // The compiler calls this after each branch.

int nabviz_barrier(int vote) {
  meet_in_block(vote, CALLER);
  return yes_votes;
}

unsigned __activemask() {
  wait_as(ASKS_WHO_IS_ACTIVE, CALLER);
  return me->members;
}

// Replaces the value with that of the lane `source`. Returns the lanes whose value was not zero.
unsigned nabviz_warp(unsigned mask, void* value, size_t bytes, int source) {
  meet_in_warp(mask, value, bytes, CALLER);
  bool is_there = me->members >> source & 1;
  if (!is_there) find("absent lane", access_by(me, CALLER), {}, -1, source);
  memcpy(value, is_there ? &me->met[source] : &unset, bytes);
  unsigned votes = 0;
  for (int k = 0; k < 32; k++) votes |= unsigned(me->met[k] != 0) << k;
  return votes & me->members;
}

unsigned nabviz_match(unsigned mask, const void* value, size_t bytes) {
  meet_in_warp(mask, value, bytes, CALLER);
  unsigned same = 0;
  for (int k = 0; k < 32; k++) same |= unsigned(me->met[k] == me->value) << k;
  return same & me->members;
}

long long nabviz_reduce(unsigned mask, long long value, char operation) {
  meet_in_warp(mask, &value, sizeof value, CALLER);
  for (int k = 0; k < 32; k++) {
    long long other = me->met[k];
    if (k == lane() || !(me->members >> k & 1)) continue;
    if (operation == '+') value += other;
    else if (operation == '<' ? other < value : other > value) value = other;
  }
  return value;
}

void nabviz_atomic_load(const void* address, void* value, size_t bytes) {
  used_atomics = true;
  if (++me->atomics % 1024 == 0) wait_as(READY, CALLER);  // It may be waiting for another thread.
  watch_aligned(address, bytes, ATOMIC, CALLER);
  copy(value, address, bytes);
}

void nabviz_atomic_store(void* address, const void* value, size_t bytes) {
  copy(address, value, bytes);
}

int nabviz_printf(const char* format, ...) {
  place = CALLER;
  if (printed_bytes >= sizeof printed) return 0;
  va_list values;
  va_start(values, format);
  int bytes = vsnprintf(printed + printed_bytes, sizeof printed - printed_bytes, format, values);
  va_end(values);
  if (bytes > 0) printed_bytes += bytes;
  return 0;
}
}

// The scheduler.

static void* arguments[32];
static volatile int64_t threads_ended;

static void fibre() {
  for (;;) {
    wait_as(ENDED, me->has_returned ? me->place : nullptr);
    nabviz_launch(arguments);
    threads_ended = threads_ended + 1;
  }
}

// setcontext makes a system call, so it only starts each fibre. _longjmp switches between them.
static void start_fibre() {
  const size_t bytes = 640 << 10, fence = 64 << 10;
  char* stack = allocate(bytes);
  mprotect(stack, fence, PROT_NONE);
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = stack + fence, context.uc_stack.ss_size = bytes - fence;
  makecontext(&context, fibre, 0);
  if (!_setjmp(scheduler)) setcontext(&context), give_up("Starting a thread");
}

static Triple index_of(unsigned number, Triple size) {
  return {number % size.x, number / size.x % size.y, number / size.x / size.y};
}

static void resume(unsigned thread) {
  me = threads + thread, threadIdx = index_of(thread, blockDim);
  if (!_setjmp(scheduler)) _longjmp(me->context, 1);
}

// Lets the lanes go on that `thread` waits with, if they have all come or ended.
static bool release_warp(unsigned thread, State state) {
  Thread *asker = threads + thread, *warp = asker - thread % 32;
  unsigned members = 0;
  for (unsigned k = 0; k < 32 && warp + k < threads + block_size; k++) {
    if (state == ASKS_WHO_IS_ACTIVE) {
      members |= unsigned(warp[k].state == state && warp[k].place == asker->place) << k;
    } else if (asker->mask >> k & 1 && warp[k].state != ENDED) {
      if (warp[k].state != state || warp[k].mask != asker->mask) return false;
      members |= 1u << k;
    }
  }
  uint64_t met[32] = {};
  uint32_t synced[32] = {};
  now++;
  for (int k = 0; k < 32; k++) {
    if (!(members >> k & 1)) continue;
    met[k] = warp[k].value, synced[k] = now;
    for (int j = 0; j < 32; j++)
      if (warp[k].synced[j] > synced[j]) synced[j] = warp[k].synced[j];
  }
  for (int k = 0; k < 32; k++) {
    if (!(members >> k & 1)) continue;
    warp[k].state = READY, warp[k].members = members;
    memcpy(warp[k].met, met, sizeof met);
    if (state == IN_WARP) memcpy(warp[k].synced, synced, sizeof synced);
  }
  return true;
}

static bool release_warps(State state) {
  bool any = false;
  for (unsigned t = 0; t < block_size; t++)
    if (threads[t].state == state) any |= release_warp(t, state);
  return any;
}

// Called when no thread can go on by itself. Returns false if they have all ended.
static bool release_barrier() {
  Thread *first = nullptr, *end = threads + block_size;
  int voters = yes_votes = 0;
  for (Thread* t = threads; t < end; t++) {
    if (t->state == IN_WARP) me = t, place = t->place, stop("warp waits", t->mask);
    if (t->state != AT_BARRIER) continue;
    if (!first) first = t;
    voters += t->place == first->place, yes_votes += t->value;
  }
  if (!first) return false;
  Access waiting = access_by(first, first->place);
  for (Thread* t = threads; t < end; t++) {
    // A GPU does not wait for a thread that has ended. That is accepted if the thread ended on
    // purpose, or if it is a spare thread that did nothing at all.
    if (t->state == ENDED) {
      bool has_left = t->has_returned || !t->has_worked;
      find(has_left ? "left early" : "skipped barrier", waiting, access_by(t, t->place), -1, voters);
    } else if (t->place != first->place) {
      find("other barrier", waiting, access_by(t, t->place), -1, voters);
      report();
    } else {
      t->state = READY;
    }
  }
  last_barrier = ++now;
  return true;
}

static void run_block() {
  blockIdx = index_of(block, gridDim);
  for (int k = 0; k < array_count; k++)
    if (arrays[k].role == SHARED) clear_shared(arrays[k]);
  for (Thread* t = threads; t < threads + block_size; t++)
    t->state = READY, t->has_worked = t->has_returned = false;
  for (;;) {
    bool any_ready = false;
    for (unsigned k = 0; k < block_size; k++) {
      unsigned thread = is_reversed ? block_size - 1 - k : k;
      if (threads[thread].state == READY) resume(thread);
      any_ready |= threads[thread].state == READY;
    }
    if (release_warps(IN_WARP) || release_warps(ASKS_WHO_IS_ACTIVE) || any_ready) continue;
    if (!release_barrier()) return;
  }
}

// Input and output.

static void print_access(Access access) {
  Line best = {};
  char* at = (char*)nabviz_launch + access.place;
  for (Line* line = nabviz_lines; line->address && access.place; line++)
    if (line->address < at && line->address >= best.address) best = *line;
  printf("[%u, %d, %d], ", access.thread, int(best.number), access.how);
}

// Writes a line of JSON, then what the kernel printed, then each output array and its writers.
static void report() {
  signal(SIGPROF, SIG_IGN);
  size_t kept = printed_bytes < sizeof printed ? printed_bytes : sizeof printed - 1;
  printf("{\"printed\": %zu, \"cut\": %d, \"atomics\": %d, \"fence\": %d, \"findings\": [", kept,
         kept < printed_bytes, used_atomics, used_fence);
  for (int k = 0; k < finding_count; k++) {
    printf("%s[\"%s\", ", k ? ", " : "", findings[k].kind);
    print_access(findings[k].access), print_access(findings[k].other);
    printf("%d, %lld]", findings[k].array, (long long)findings[k].number);
  }
  printf("], \"arrays\": [");
  for (Array* a = arrays; a < arrays + array_count; a++)
    printf("%s[\"%s\", %lld, %lld, %lld]", a > arrays ? ", " : "", a->name, (long long)a->bytes,
           (long long)a->element, (long long)a->row);
  printf("]}\n");
  fwrite(printed, 1, kept, stdout);
  for (Array* a = arrays; a < arrays + array_count; a++) {
    if (!a->writers) continue;
    size_t whole = a->bytes + 2 * a->margin;
    fwrite(a->start - a->margin, 1, whole, stdout);
    fwrite(a->writers - a->margin / a->element, sizeof *a->writers, whole / a->element, stdout);
  }
  fflush(stdout);
  _exit(0);
}

// The timer rings twice. If threads still end after its first ring, the kernel is only slow.
static void on_signal(int number) {
  static int64_t ended_before = -1;
  if (number != SIGPROF) stop(number == SIGFPE ? "division" : "crash");
  if (ended_before >= 0) stop(threads_ended > ended_before ? "slow" : "endless");
  ended_before = threads_ended;
}

static void catch_signals(int64_t microseconds) {
  stack_t stack = {};
  stack.ss_size = 1 << 18, stack.ss_sp = allocate(stack.ss_size);
  sigaltstack(&stack, nullptr);
  struct sigaction action = {};
  action.sa_handler = on_signal, action.sa_flags = SA_ONSTACK | SA_RESTART;
  const int numbers[] = {SIGPROF, SIGFPE, SIGSEGV, SIGBUS, SIGILL, SIGTRAP, SIGABRT};
  for (int number : numbers) sigaction(number, &action, nullptr);
  // The limit is on processor time, so a busy machine does not make a right kernel fail.
  itimerval timer = {};
  int64_t half = (microseconds + 1) / 2;
  timer.it_value.tv_sec = half / 1000000, timer.it_value.tv_usec = half % 1000000;
  timer.it_interval = timer.it_value;
  setitimer(ITIMER_PROF, &timer, nullptr);
}

static void read_bytes(void* into, size_t bytes) {
  if (fread(into, 1, bytes, stdin) != bytes) give_up("Reading the launch");
}

static int64_t read_number() {
  int64_t number;
  read_bytes(&number, sizeof number);
  return number;
}

static Triple read_triple() {
  return {unsigned(read_number()), unsigned(read_number()), unsigned(read_number())};
}

int main() {
  gridDim = read_triple(), blockDim = read_triple();
  is_reversed = read_number(), unset = read_number();
  int64_t microseconds = read_number(), count = read_number();
  static int64_t values[32];
  for (int k = 0; k < count; k++) {
    arguments[k] = &values[k];
    Role role = Role(read_number());
    values[k] = read_number();  // A scalar's bytes, or an array's size.
    if (role == SCALAR) continue;
    int64_t element = read_number(), margin = read_number();
    Array& array = add_array("", role, values[k], element, element, margin);
    read_bytes(array.start - margin, array.bytes + 2 * margin);
    values[k] = intptr_t(array.start);
  }
  block_size = blockDim.x * blockDim.y * blockDim.z;
  threads = (Thread*)allocate(block_size * sizeof(Thread));
  for (unsigned t = 0; t < block_size; t++) me = threads + t, start_fibre();
  catch_signals(microseconds);
  unsigned blocks = gridDim.x * gridDim.y * gridDim.z;
  for (unsigned k = 0; k < blocks; k++) block = is_reversed ? blocks - 1 - k : k, run_block();
  report();
}
