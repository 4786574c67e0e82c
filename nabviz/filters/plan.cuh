// The records of plan.py. Its constants and the flags arrive as macros.

struct Filter {
  FILTER_MEMBERS  // Generated from the FILTER record of plan.py.
};

// columns.py declares the fields of these two records. A Waveform has t0, energy, flags and others,
// and a Pulse has time, energy and flags.
struct Waveform { WAVEFORM_MEMBERS };
struct Pulse { PULSE_MEMBERS };

struct Levels { LEVELS_MEMBERS };

static_assert(sizeof(Filter) == FILTER_BYTES && sizeof(Waveform) == WAVEFORM_BYTES &&
              sizeof(Pulse) == PULSE_BYTES && sizeof(Levels) == LEVELS_BYTES);

#define NOT_A_NUMBER __int_as_float(0x7fc00000)
