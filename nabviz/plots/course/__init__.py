"""The course's figures, a module for each lesson."""
