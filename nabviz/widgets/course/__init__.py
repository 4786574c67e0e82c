"""The teaching widgets. Each module lists its own in `DEMOS`, for `nabviz.course.show`."""
