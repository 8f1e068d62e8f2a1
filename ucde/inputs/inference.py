"""Parameters from measurements, and what a user must be told about the fit."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ucde.errors import InputError, SolveError
from ucde.inputs.chains import sample_chains
from ucde.inputs.ensemble import Ensemble
from ucde.inputs.experiments import Experiments
from ucde.inputs.family import Family
from ucde.inputs.importance import WANTED_SIZE, as_normal, sample
from ucde.inputs.likelihood import Likelihood
from ucde.inputs.misfits import impossible, misfits, noise_advice
from ucde.inputs.modes import Mode
from ucde.inputs.peaks import Peaks
from ucde.inputs.posterior import InputPosterior
from ucde.inputs.remarks import remarks
from ucde.inputs.study import Study
from ucde.marginals import Array
from ucde.problems.priors import declared_name, is_coefficient
from ucde.quantities.estimates import ODE_MEMBERS
from ucde.report import PARAMETERS, QUANTITY_COLUMNS

FEWEST_DRAWS = 100  # effective
MOST_WEIGHED = 12  # coordinates: with more, importance sampling wastes most of its draws
LAST_COEFFICIENTS = 3
FEWEST_MEMBERS = 256  # of each of several experiments, which share the members that one could afford


@dataclass(frozen=True)
class Inference:
    study: Study
    peaks: Peaks
    draws: Ensemble
    parts: list[InputPosterior]  # of each experiment
    effective_size: float
    log_evidence: float | None

    @property
    def best(self) -> Mode:
        return self.peaks.modes[0]

    def errors_to_noise(self) -> list[float]:
        """For each experiment, the numerical part of the likelihood's deviation over the measurements' own."""
        likelihood = self.peaks.likelihood
        weights = likelihood.influences(self.best.standard, self.best.predictions)[1]
        shares = np.minimum(likelihood.numerics * weights, 1 - 1e-12)
        experiments = likelihood.measurements.by_experiment.values()
        return [float(np.sqrt(np.mean(shares[rows] / (1 - shares[rows])))) for rows, _ in experiments]

    def posterior(self) -> InputPosterior | Experiments:
        data = self.study.problem.data
        if data is None or data.by is None:
            return self.parts[0]
        parts = dict(zip(self.study.experiments, self.parts))
        priors = self.study.priors | self.study.measurements.noise_priors(self.study.problem)
        return Experiments(self.study.problem, parts, priors, self.draws)

    def conclude(self, posterior: InputPosterior | Experiments) -> None:
        """Refuse a fit that cannot be trusted, and put the rest into the posterior's report."""
        require_fit(self.study, self.peaks)
        report, likelihood, error_to_noise = posterior.report, self.peaks.likelihood, max(self.errors_to_noise())
        for misfit in misfits(likelihood, self.best):
            report.warnings.append(f"the model fits poorly, so the intervals may be too narrow: {misfit.text}")
        report.warnings += noise_advice(likelihood, self.best)
        if self.effective_size < FEWEST_DRAWS:
            raise SolveError(
                f"the sampling of the parameters did not converge: it reached {self.effective_size:.0f} effective "
                f"draws of the {FEWEST_DRAWS} that it needs; fix some parameters, or narrow their priors"
            )
        if self.effective_size < WANTED_SIZE / 2:
            report.warnings.append(f"the parameters' posterior rests on only {self.effective_size:.0f} effective draws")
        if error_to_noise > 0.5:
            report.warnings.append("the solver's error widens the parameters' posterior; tighten `tolerance`")
        if rivals := [mode for mode in self.peaks.modes[1:] if mode.log_mass > self.best.log_mass - 3]:
            order = np.argsort(np.abs(rivals[0].standard - self.best.standard)[: likelihood.size] < 0.01, kind="stable")
            places = " and ".join(f"({_named(self.study, mode, order):.80})" for mode in (self.best, rivals[0]))
            report.warnings.append(f"different values fit about equally well, such as {places}; see the corner plot")
        if self.peaks.unresolved:
            report.warnings.append(
                f"the prior of {', '.join(self.peaks.unresolved):.80} holds more peaks than could be searched, so "
                "another value may fit as well; narrow it"
            )
        report.warnings += [
            f"the measurements resolve finer detail of {name} than its series holds, so its band may be too narrow; "
            "shorten its `length`"
            for name in _overresolved(self.study, self.best)
        ]
        report.warnings += remarks(posterior)
        for row in posterior.parameters().to_dict("records"):
            report.metrics |= {f"{PARAMETERS}{row['name']}/{key}": row[key] for key in QUANTITY_COLUMNS}
        report.metrics |= {
            "inference/measurements": len(self.best.predictions),
            "inference/effective_draws": self.effective_size,
            "inference/error_to_noise": error_to_noise,
        }
        if self.log_evidence is not None:
            report.metrics["inference/log_evidence"] = self.log_evidence


def require_peak(families: Sequence[Family], peaks: Peaks) -> None:
    if not peaks.modes:
        raise SolveError(
            f"no value of the parameters that was tried has a solution at the measurements: {families[0].failure}"
        )


def require_fit(study: Study, peaks: Peaks) -> None:
    likelihood, best = peaks.likelihood, peaks.modes[0]
    assert study.problem.data is not None
    if fault := impossible(likelihood, best):
        raise InputError(f"{study.problem.data.file}: {fault}")
    if peaks.unresolved and peaks.is_poor:
        names = ", ".join(peaks.unresolved)
        raise SolveError(
            f"no value that was tried fits the measurements well, and the prior of {names:.80} could not be searched "
            "finely enough to rule out a narrow peak; narrow it, or fit a shorter stretch of the measurements first"
        )
    for misfit in (misfit for misfit in misfits(likelihood, best) if misfit.is_gross):
        advice = "".join(f"; {each}" for each in noise_advice(likelihood, best))
        raise SolveError(
            f"the model cannot fit the measurements: at best ({_named(study, best):.120}) {misfit.text}; "
            f"check the equations, units and priors, or leave out the size of `noise` to have it inferred{advice}"
        )


def _overresolved(study: Study, mode: Mode) -> list[str]:
    """The functions whose last coefficients the measurements can see. They would see those left out too."""
    names, information = np.array(list(map(declared_name, study.problem.priors))), np.diag(mode.information)
    lasts = {name: study.columns[:, names == name][:, -LAST_COEFFICIENTS:] for name in study.problem.functions}
    return [name for name, places in lasts.items() if information[places].mean() > 1]


def _named(study: Study, mode: Mode, order: Array | None = None) -> str:
    entries = [(name, prior.from_standard(z)) for (name, prior), z in zip(study.priors.items(), mode.standard)]
    entries = entries if order is None else [entries[place] for place in order]
    shown = [f"{name} = {value:.4g}" for name, value in entries if not is_coefficient(name)]
    return ", ".join([*shown, *(f"some {name}" for name in study.problem.functions)])


def infer(study: Study, peaks: Peaks, rng: np.random.Generator, wanted: int) -> Inference:
    likelihood, modes, log_evidence = peaks.likelihood, peaks.modes, None
    if any(misfit.is_gross for misfit in misfits(likelihood, modes[0])):
        wanted = WANTED_SIZE // 8  # only to show where to look next
    normal_draws = min(likelihood.families[0].most_members, ODE_MEMBERS)  # so that predictions can take them all
    if len(modes[0].standard) <= MOST_WEIGHED and not study.problem.functions:
        mixture = sample(likelihood, modes, rng, wanted)
        draws, size, log_evidence = mixture.ensemble, mixture.ensemble.effective_size, mixture.log_evidence
    elif len(modes) == 1 and (normal := as_normal(likelihood, modes[0], normal_draws, rng)):
        draws, size, log_evidence = normal[0], normal[0].effective_size, normal[1]
    else:
        draws, size = sample_chains(likelihood, modes, rng, wanted // min(len(likelihood.families), 2))
    return Inference(study, peaks, draws, _parts(likelihood, draws), size, log_evidence)


def _parts(likelihood: Likelihood, draws: Ensemble) -> list[InputPosterior]:
    parts, levels = [], np.arange(likelihood.size, draws.standard.shape[1])
    for family, columns, (_, measurements) in zip(
        likelihood.families, likelihood.columns, likelihood.measurements.by_experiment.values()
    ):
        own = Ensemble(draws.standard[:, np.r_[columns, levels]], draws.weights, draws.chains)
        members = min(max(family.most_members // len(likelihood.families), FEWEST_MEMBERS), family.most_members)
        parts.append(InputPosterior(family, own.thinned(members), measurements, own))
    return parts
