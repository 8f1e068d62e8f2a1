"""Parameters from measurements, and what a user must be told about the fit."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from ucde.errors import SolveError
from ucde.inputs.family import Family, named
from ucde.inputs.importance import WANTED_SIZE, sample
from ucde.inputs.likelihood import Likelihood
from ucde.inputs.measurements import Measurements
from ucde.inputs.modes import Mode, climb, heaviest, search
from ucde.inputs.posterior import UNDETERMINED, InputPosterior
from ucde.neural.focus import Focus, from_standard

EFFORTS = (1, 4, 16)
SEARCHED = 2000  # measurements of each unknown, times the effort: enough to place a peak, which all of them then climb
SUSPECT, REFUTED = 1e-3, 1e-7  # probabilities of a misfit as large as the one found
GROSS = 2.0  # residuals over the stated noise, at which the intervals are far too narrow
SURPRISING = 4.0  # deviations of its prior by which a parameter has moved
FEWEST_DRAWS = 100  # effective


@dataclass(frozen=True)
class Misfit:
    """How one measured unknown departs from the best fit."""

    chance: float
    is_gross: bool
    text: str


@dataclass(frozen=True)
class Inference:
    posterior: InputPosterior
    likelihood: Likelihood
    modes: list[Mode]
    effective_size: float
    log_evidence: float

    @property
    def best(self) -> Mode:
        return self.modes[0]

    @property
    def error_to_noise(self) -> float:
        """The numerical part of the likelihood's deviation, over the measurements' own."""
        return float(np.sqrt(np.mean(self.likelihood.numerics / self.likelihood.noise(self.best.standard[None]) ** 2)))

    def require_fit(self) -> None:
        for misfit in _misfits(self.likelihood, self.best):
            if misfit.is_gross:
                values = from_standard(self.posterior.problem, self.best.standard[None])[0]
                raise SolveError(
                    f"the model cannot fit the measurements: at best ({named(self.posterior.problem, values):.120}) "
                    f"{misfit.text}; check the equations, units and priors, or leave out `noise` to have it inferred"
                )

    def conclude(self) -> None:
        """Refuse a fit that cannot be trusted, and put the rest into the posterior's report."""
        self.require_fit()
        report = self.posterior.report
        for misfit in _misfits(self.likelihood, self.best):
            report.warnings.append(f"the model fits poorly, so the intervals may be too narrow: {misfit.text}")
        if self.effective_size < FEWEST_DRAWS:
            raise SolveError(
                "the sampling of the parameters did not converge, as when the measurements fix only combinations of "
                "them; fix some parameters, or narrow their priors"
            )
        if self.effective_size < WANTED_SIZE / 2:
            report.warnings.append(f"the parameters' posterior rests on only {self.effective_size:.0f} effective draws")
        if self.error_to_noise > 0.5:
            report.warnings.append("the solver's error widens the parameters' posterior; tighten `tolerance`")
        if rivals := [mode for mode in self.modes[1:] if mode.log_mass > self.best.log_mass - 3]:
            values = from_standard(self.posterior.problem, np.array([self.best.standard, rivals[0].standard]))
            places = " and ".join(f"({named(self.posterior.problem, row):.80})" for row in values)
            report.warnings.append(f"different values fit about equally well, such as {places}; see the corner plot")
        report.warnings += _remarks(self.posterior)
        for row in self.posterior.parameters().to_dict("records"):
            report.metrics |= {f"parameters/{row['name']}/{key}": row[key] for key in ("mean", "std")}
        report.metrics |= {
            "inference/measurements": len(self.best.residuals),
            "inference/effective_draws": self.effective_size,
            "inference/error_to_noise": self.error_to_noise,
            "inference/log_evidence": self.log_evidence,
        }


def infer(
    family: Family, measurements: Measurements, focus: Focus, rng: np.random.Generator, wanted: int = WANTED_SIZE
) -> Inference:
    """The search starts within the focus, and is repeated more thoroughly while the best fit is a poor one."""
    # The error at the centre may be that of an absurd solution, and must not blur the search.
    likelihood = Likelihood.near(family, measurements, focus.centre)
    likelihood.numerics.clip(max=(0.03 * measurements.values.std()) ** 2, out=likelihood.numerics)
    modes: list[Mode] = []
    for effort in EFFORTS:
        peaks = _peaks(likelihood, focus, effort, rng)
        found = heaviest(modes + peaks)
        if not found:
            continue
        likelihood = Likelihood.near(family, measurements, found[0].standard)
        modes = heaviest(_climbed(likelihood, found))
        is_one_hill = effort > 1 and len(peaks) == 1
        if modes and (is_one_hill or not (_misfits(likelihood, modes[0]) or _explains_little(likelihood, modes[0]))):
            break
    if not modes:
        raise SolveError(
            f"no value of the parameters that was tried has a solution at the measurements: {family.failure}"
        )
    is_hopeless = any(misfit.is_gross for misfit in _misfits(likelihood, modes[0]))
    mixture = sample(likelihood, modes, rng, wanted // 8 if is_hopeless else wanted)
    ensemble = mixture.ensemble
    posterior = InputPosterior(family, ensemble.thinned(family.most_members), measurements, ensemble)
    return Inference(posterior, likelihood, modes, ensemble.effective_size, mixture.log_evidence)


def _peaks(likelihood: Likelihood, focus: Focus, effort: int, rng: np.random.Generator) -> list[Mode]:
    chosen = likelihood.measurements.sampled(SEARCHED * effort, rng)
    if len(chosen) == len(likelihood.numerics):
        return search(likelihood, focus, effort, rng)
    return _climbed(likelihood, search(likelihood.subset(chosen), focus, effort, rng))


def _climbed(likelihood: Likelihood, starts: list[Mode]) -> list[Mode]:
    modes: list[Mode] = []
    for start in starts:
        if mode := climb(likelihood, start.standard, modes):
            modes.append(mode)
    return modes


def _explains_little(likelihood: Likelihood, mode: Mode) -> bool:
    """With the noise unknown, a false peak passes the signal off as noise."""
    values = likelihood.measurements.values
    return any(mode.residuals[rows].std() > 0.5 * values[rows].std() for rows in likelihood.groups)


def _misfits(likelihood: Likelihood, mode: Mode) -> list[Misfit]:
    """Residuals that are too large for a stated noise, or too smooth to be the noise that was inferred."""
    measurements, found = likelihood.measurements, []
    scaled = mode.residuals / np.sqrt(likelihood.variances(mode.standard[None])[0])
    for unknown in np.unique(measurements.unknowns):
        name, rows = likelihood.family.problem.unknowns[unknown], np.flatnonzero(measurements.unknowns == unknown)
        ordered = scaled[rows[np.argsort(measurements.rows[rows], kind="stable")]]
        squares = float(ordered @ ordered)
        size = np.sqrt(squares / len(rows))
        if unknown not in likelihood.unsure:
            chance = float(special.chdtrc(len(rows), squares))
            text = f"the residuals of {name} are {size:.3g} times the stated noise"
            found.append(Misfit(chance, chance < REFUTED and size > GROSS, text))
        elif size > 0.5:  # otherwise they are the solver's own error
            correlation = ordered[1:] @ ordered[:-1] / squares
            text = f"the residuals of {name} follow a pattern, unlike noise (neighbours correlate by {correlation:.2f})"
            found.append(Misfit(float(special.ndtr(-correlation * np.sqrt(len(rows) + 2))), False, text))
    return [misfit for misfit in found if misfit.chance < SUSPECT]


def _remarks(posterior: InputPosterior) -> list[str]:
    size, ensemble = len(posterior.problem.priors), posterior.ensemble
    table, remarks = posterior.parameters()[:size], []
    for name, is_determined, shift in zip(table["name"], table["determined"], ensemble.mean):
        if not is_determined:
            remarks.append(f"the measurements do not determine {name}: it keeps its prior")
        elif abs(shift) > SURPRISING:
            place = (
                "at the edge of" if posterior.priors[name].family == "uniform" else f"{abs(shift):.0f} deviations from"
            )
            remarks.append(f"the measurements put {name} {place} its prior; check the prior and the units")
        elif posterior.priors[name].family == "uniform" and abs(shift) > 2.5:
            remarks.append(f"the measurements press {name} against an end of its range; check `low` and `high`")
    chosen = np.flatnonzero(table["determined"])
    variances, directions = np.linalg.eigh(ensemble.covariance[np.ix_(chosen, chosen)])
    tied = table["name"].to_numpy()[chosen][(np.abs(directions[:, variances > 1 - 2 * UNDETERMINED]) > 0.2).any(axis=1)]
    if len(tied) > 1 and variances[0] < 0.1:
        remarks.append(f"the measurements determine only a combination of {', '.join(tied)}; the rest is their priors")
    return remarks
