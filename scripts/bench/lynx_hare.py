"""Thousands of pelts that the Hudson's Bay Company traded in the years 1900 to 1920, and the priors of their model."""

HARES = [
    30, 47.2, 70.2, 77.4, 36.3, 20.6, 18.1, 21.4, 22, 25.4, 27.1, 40.3, 57, 76.6, 52.3, 19.5, 11.2, 7.6, 14.6,
    16.2, 24.7,
]  # fmt: skip
LYNX = [4, 6.1, 9.8, 35.2, 59.4, 41.7, 19, 13, 8.3, 9.1, 7.4, 8, 12.3, 19.5, 45.7, 51.1, 29.7, 15.8, 9.7, 10.1, 8.6]
NOISE = 0.25  # log-normal
# Log-normal: the median, and the deviation of the logarithm.
PRIORS = {"a": (1, 0.5), "b": (0.05, 0.7), "c": (1, 0.5), "d": (0.05, 0.7), "H0": (10, 1), "L0": (10, 1)}
