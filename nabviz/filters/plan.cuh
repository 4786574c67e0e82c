// The records of plan.py. Its constants and the flags arrive as macros.

struct Filter {
  FILTER_MEMBERS  // Generated from the FILTER record of plan.py.
};

struct Waveform {
  double t0;
  float energy, baseline, noise;
  int pulse_count;
  unsigned char flags;
};

struct Pulse {
  double time;
  float energy;
  unsigned char flags;
};

struct Levels {
  double zero, offset, tallest;
};

static_assert(sizeof(Filter) == FILTER_BYTES && sizeof(Waveform) == WAVEFORM_BYTES &&
              sizeof(Pulse) == PULSE_BYTES && sizeof(Levels) == LEVELS_BYTES);

#define NOT_A_NUMBER __int_as_float(0x7fc00000)
