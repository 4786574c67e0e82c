"""The course's figures: a module for each lesson, and one for each of the two FFTs."""
