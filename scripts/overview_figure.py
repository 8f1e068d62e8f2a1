"""Draw the README's figure: a run's band beside its true error."""

from pathlib import Path

import numpy as np

import ucde
from ucde.evaluation import style
from ucde.evaluation.reference import reference_solution
from ucde.evaluation.survey import survey_solution
from ucde.problems.files import find_source

source = find_source("lotka_volterra")
posterior = ucde.train(source)
survey = survey_solution(posterior, reference_solution(source, posterior))
t, curves = survey.axes[0], (survey.mean[:, 0], survey.lower[:, 0], survey.upper[:, 0], survey.reference[:, 0])
with style.paper_style():
    figure, grid = style.panels(1, 2, width=3.6)
    left, right = grid.flat
    for axes, label in ((left, "prey u"), (right, "error in u")):
        style.shade_domain(axes, t, posterior.problem.domain[0])
        axes.set(xlabel="t", ylabel=label)
    style.draw_band(left, t, curves, style.band_limits(*curves, survey.inside))
    half_width = (curves[2] - curves[1]) / 2
    right.fill_between(t, 1e-12, half_width, color=style.BLUE, alpha=0.25, linewidth=0)
    right.plot(t, np.abs(curves[0] - curves[3]), color=style.ORANGE, linewidth=1, label="true error")
    right.set(yscale="log", ylim=(1e-9, 10))
    style.legend_above(figure)
    figure.savefig(Path(__file__).parents[1] / "docs" / "figures" / "overview.png", bbox_inches="tight")
