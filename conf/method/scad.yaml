# The smoothly clipped absolute deviation penalty.
use: scad
