"""Every speed figure in one run, as a table and a plot: `make benchmark`."""

from benchmarks import builds, serving
from benchmarks.figures import plot, report

if __name__ == "__main__":
    figures = [*builds.measure(), *serving.measure()]
    report("speed", figures)
    plot("speed", figures)
