// Finding and measuring the pulses of one record. A warp owns the record: its lanes search 32
// samples at once, and all follow the same branches. See pulses.py for the CPU.

constexpr int FAR = Span::FAR;

struct Lobe {
  double time, height;
  int top, cross;  // its highest sample, and the first at or below zero
};

struct Found {
  int count, flags;
  // The tallest pulse's time and energy, and the first sample of its window before the pulse.
  double tallest;
  float energy;
  int early;
};

// Follows the trigger's positive lobe that reached the threshold at sample `arm`.
__device__ Lobe follow_lobe(const Sums& sums, const Filter& f, int arm) {
  const int length = sums.length, rise = f.trigger_rise, gap = rise + f.trigger_flat_top;
  const auto trigger = [&](int n) { return sums.double_trapezoid<true>(n, rise, gap); };
  auto peak = Peak<Level>::none();
  int cross = length;
  constexpr int ROWS = SLACK / 32;
  for (int from = arm; from < cross; from += 32 * ROWS) {
    const int n = from + lane();
    Level values[ROWS];
    sums.double_trapezoids(n, rise, gap, values);
#pragma unroll
    for (int k = ROWS - 1; k >= 0; --k)
      if (values[k] <= 0) cross = min(cross, n + 32 * k);
    cross = warp_min(cross);
#pragma unroll
    for (int k = 0; k < ROWS; ++k)
      if (n + 32 * k < cross) peak.offer(values[k], n + 32 * k);
  }
  peak = peak.of_warp();
  const double height = peak.height;
  if (cross < length) {
    const float above = trigger(cross - 1), below = trigger(cross);
    const double zero = cross + double(below / (above - below));
    return {zero - 1.5 * rise - f.trigger_flat_top, height, peak.at, cross};
  }
  // The record ends first. Follow the lobe's leading edge back through half its height.
  const Level level = as_level(TIE * height / 2);
  const auto low = [&](int n) { return sums.double_trapezoid(n, rise, gap) < level; };
  const int half = warp_find<-1>(peak.at - 1, -1, low) + 1;
  const double back = fmin(double(max(peak.at - half, 1)), rise / 2.0);
  return {half - back, height, peak.at, cross};
}

// How much the pulse of the lobe `source` raises the threshold at sample n.
__device__ inline double wake_at(const Filter& f, const Lobe& source, int n) {
  const unsigned index = unsigned(n - source.top) / f.wake_step;
  return index < sizeof f.wake / sizeof(float) ? f.wake[index] * source.height : 0;
}

// Whether a lobe leaves a step of at least `least` in y, in the trigger's units. The step is the
// mean after the lobe's newest window, minus the mean before that window. These means are longer
// than the trigger's, so that neither a glitch nor an oscillation leaves a step. The early one does
// not reach back to the last pulse, whose lobe peaks at `last_top`.
__device__ bool leaves_step(const Sums& sums, const Filter& f, int arm, int top, int last_top,
                            double least) {
  const int rise = f.trigger_rise, size = STEP_RISES * rise, length = sums.length;
  const int early_end = top + 1 - rise - f.trigger_flat_top;
  const int early = max(max(early_end - size, min(last_top, early_end) - rise), 0);
  const int late = max(min(top + 1 + f.trigger_flat_top, length - rise), arm + GLITCH);
  if (late >= length) return false;
  return sums.step(early, early_end, late, min(late + size, length)) * rise >= least * sums.unit;
}

// The first sample at which a pulse at `time` has finished rising.
__device__ inline int settled_at(double time, const Filter& f) {
  return int(floor(time + f.flat_top / 2.0 + TIME_TIE)) + 1;
}

// The energy and flags of the pulse that has finished rising at sample `settled`. `previous` and
// `following` are the same sample of the neighbouring pulses.
__device__ Pulse measure(const Sums& sums, const Filter& f, int previous, int settled,
                         int following, Span clipped) {
  const int onset = settled - f.flat_top;
  int begin = max(onset - f.rise, 0), end = min(settled + f.rise, sums.length);
  int flags = previous > begin || following - f.flat_top < end ? PILE_UP : 0;
  begin = max(begin, previous), end = min(end, following - f.flat_top);
  if (onset <= 0 || (end == sums.length && end < settled + f.rise)) flags |= CUT_OFF;
  if (clipped.first < max(end, settled + 1) && clipped.last >= max(min(begin, onset), 0))
    flags |= SATURATED;
  const bool unknown = flags & SATURATED || begin >= onset || end <= settled;
  Pulse pulse{};
  pulse.energy = unknown ? NOT_A_NUMBER : sums.step(begin, onset, settled, end);
  pulse.flags = flags;
  return pulse;
}

// Fills `pulses`. The trigger reaches `level` only within `armed`.
__device__ Found find_pulses(const Sums& sums, const Filter& f, Level level, Span armed,
                             Span clipped, Pulse* pulses, int max_pulses) {
  const int length = sums.length, gap = f.trigger_rise + f.trigger_flat_top;
  const int span = 2 * gap + f.trigger_rise;
  const auto trigger = [&](int n) { return sums.double_trapezoid(n, f.trigger_rise, gap); };
  const auto arms = [&](int n) {
    return sums.double_trapezoid<true>(n, f.trigger_rise, gap) >= level;
  };

  Found found{0, 0, NOT_A_NUMBER, NOT_A_NUMBER, 0};
  double wrong_way = 0;
  // A pulse is measured once the next is known, since that one may shorten its window.
  Lobe last{-FAR, 0, 0, 0}, tallest{NOT_A_NUMBER, 0, 0, 0};
  int previous = -FAR;
  for (int from = armed.first;;) {
    Lobe next{FAR, 0, 0, length};
    bool is_replacing = false;
    const int arm = warp_find<1>(from, armed.last + 1, arms);
    if (arm <= armed.last) {
      next = follow_lobe(sums, f, arm);
      from = next.cross + 1;
      if (next.time - last.time < 2 * span && next.height < GHOST_SHARE * last.height) continue;
      if (found.count &&
          next.height < level + fmax(wake_at(f, last, next.top), wake_at(f, tallest, next.top)))
        continue;
      const double least_step = f.min_step * next.height;  // NaN passes every step.
      // A step the wrong way also has a positive lobe, but after its negative one.
      if (next.top - last.time > span + gap && trigger(next.top - gap) < -next.height / 2 &&
          (next.top + gap >= length || trigger(next.top + gap) > -next.height / 2)) {
        if (!(-sums.trapezoid(next.top, f.trigger_rise, 2 * gap) < least_step))
          wrong_way = fmax(wrong_way, next.height);
        continue;
      }
      if (!isnan(least_step) && !leaves_step(sums, f, arm, next.top, last.top, least_step))
        continue;
      // If the last pulse was only this one's precursor, it is not counted.
      is_replacing = found.count && next.top - last.top <= span &&
                     last.height < fminf(f.wake[0], MOST_PRECURSOR) * next.height;
    }
    if (found.count && !is_replacing) {
      const int settled = settled_at(last.time, f);
      Pulse pulse = measure(sums, f, previous, settled, settled_at(next.time, f), clipped);
      pulse.time = last.time;
      if (last.cross == length) pulse.flags |= CUT_OFF;
      found.flags |= pulse.flags & CUT_OFF;
      if (last.time == tallest.time)
        found.energy = pulse.energy, found.early = max(max(settled - f.flat_top - f.rise, previous), 0);
      previous = settled;
      if (found.count <= max_pulses && lane() == 0) pulses[found.count - 1] = pulse;
    }
    if (arm > armed.last) break;
    found.count += !is_replacing;
    last = next;
    if (last.height > tallest.height) tallest = last;
  }
  found.tallest = tallest.time;
  if (found.count != 1) found.flags |= found.count ? PILE_UP : NO_PULSE;
  if (found.count > max_pulses) found.flags |= PULSES_DROPPED, found.count = max_pulses;
  if (wrong_way > WRONG_WAY_MARGIN * tallest.height) found.flags |= WRONG_POLARITY;
  return found;
}
