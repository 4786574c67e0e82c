"""The parts of `lessons.checking`: compiling, guard zones, the child process, and the wording."""
