"""The figure of the complex unknowns: for each, its real part, its imaginary part and its modulus."""

from contextlib import suppress

from matplotlib.figure import Figure

from ucde.evaluation import style
from ucde.evaluation.quantity_figures import draw_field
from ucde.evaluation.survey import Survey
from ucde.functions import NoFunctions
from ucde.posterior import Posterior
from ucde.problems.complex_values import complex_names, part_names

MAX_ROWS = 4


def complex_figures(posterior: Posterior, survey: Survey) -> dict[str, Figure]:
    if not (names := complex_names(survey.problem.shown)[:MAX_ROWS]):
        return {}
    with suppress(NoFunctions):  # the band of a modulus comes from draws
        fields = posterior.estimates.asked([text for name in names for text in (*part_names(name), f"abs({name})")])
        figure, grid = style.panels(len(names), 3, width=2.7, gap=1.4, right=0.8)
        for axes, (name, expression) in zip(grid.flat, fields.items()):
            draw_field(axes, posterior.estimates, survey, name, expression)
        style.legend_above(figure)
        return {"complex": figure}
    return {}
