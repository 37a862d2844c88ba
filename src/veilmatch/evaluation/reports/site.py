"""The report of `simulate` for a site. Each figure says whether it was measured or extrapolated."""

from dataclasses import asdict, dataclass

import numpy as np
import polars as pl

from veilmatch.evaluation.measures.rates import Rate
from veilmatch.evaluation.reports import formatting
from veilmatch.evaluation.reports.data_protection import data_protection_page
from veilmatch.evaluation.reports.document import Report, Section, Table
from veilmatch.evaluation.simulation.queueing import SATURATED
from veilmatch.evaluation.simulation.site import SiteRun
from veilmatch.server.folder import ServerSettings
from veilmatch.shared.arrays import Floats

MEASURED, EXTRAPOLATED = "measured", "extrapolated"
MULTIPLES = (1, 2, 4, 8)
_FEWEST_FOR_A_PERCENTILE = 20
_BUSY_CORES = 0.25
_QUERIES = {"verify": "verification", "search": "search", "group": "group query"}
_PROCESSES = {"server": "Server", "keyholder": "Key holder", "gateway": "Gateway"}


@dataclass(frozen=True)
class _Daily:
    """How often a day something happens, and the rate in the data that it was worked out from."""

    what: str
    counted: Rate
    expected: float
    upper: float

    def __str__(self) -> str:
        if not self.counted.hits:
            return f"at most {_about(self.upper)} (none in the data)"
        return f"about {_about(self.expected)} (at most {_about(self.upper)})"


class _Plan:
    def __init__(self, run: SiteRun) -> None:
        self.run, site, errors, rng = run, run.site, run.errors, np.random.default_rng([run.seed, 13])
        self.passages = site.headcount * site.passages
        self.queries = self.passages + site.strangers
        self.predicted = {
            multiple: [
                _percentiles(run.machine.waits(multiple * site.rate, site.doors, seconds, rng))
                for seconds in (0, site.door_seconds)
            ]
            for multiple in MULTIPLES
        }
        self.unanswered = int(np.isinf(run.waits).sum())
        self.measured = _percentiles(run.waits)
        away = {"turned_away": ("at the first try", errors.missed), "turned_away_twice": ("twice", errors.missed_twice)}
        self.daily = {
            key: _Daily(f"People turned away {when}", rate, *(self.passages * each for each in _with_upper(rate)))
            for key, (when, rate) in away.items()
            if rate
        }
        let_in = (site.strangers * errors.at_the_site(each) for each in _with_upper(errors.let_in))
        self.daily["strangers_let_in"] = _Daily("Strangers let in", errors.let_in, *let_in)

    def saturated(self, multiple: int) -> bool:
        return multiple * self.run.site.rate > SATURATED * self.run.machine.capacity


def site_report(run: SiteRun) -> Report:
    site, data, plan = run.site, run.data, _Plan(run)
    about = (
        f"{site.headcount:,} people, {site.doors:,} doors, and {site.arrivals:,} arrivals in the rush hour, each a "
        f"{'sealed ' * site.sealed}{_QUERIES[site.query]} under {site.scheme}."
    )
    sections = [_waiting(plan), _errors(plan), _machine(plan), _traffic(plan)]
    filled = site.headcount - len(data.tested.names)
    return Report(
        title="Plan for a site",
        subtitle=f"{about} {formatting.data_line(data, run.seed)}",
        headline=_headline(plan),
        warnings=_warnings(plan),
        notes=[
            f"Assumed: each person is checked {site.passages:g} times a day (--passages), strangers try "
            f"{site.strangers:g} times a day (--strangers), a door is taken for {site.door_seconds:g} s after each "
            "decision (--door-seconds), and people come at random, evenly over the hour and the doors.",
            "Not counted: taking and embedding a photo, a real network, and TLS between a door and the gateway.",
            *[f"Fewer people were tested than the site has, so {filled:,} made-up templates filled in."] * (filled > 0),
            *[formatting.SYNTHETIC] * data.synthetic,
            *data.shortfall,
            *run.notes,
        ],
        summary=[table for each in sections for table in each.tables],
        hashes=data.hashes,
        figures=_figures(plan),
        sections=lambda: sections,
        raw_scores=lambda: {"waits": pl.DataFrame({"arrived_s": run.arrived, "wait_ms": 1000 * run.waits})},
        pages={"data-protection": data_protection_page(run, about, _each_day(plan))},
    )


def _with_upper(rate: Rate) -> tuple[float, float]:
    return rate.value, rate.interval()[1]


def _about(count: float) -> str:
    return f"{count:,.0f}" if count >= 10 else np.format_float_positional(count, 2, fractional=False, trim="-")


def _percentiles(seconds: Floats | None) -> dict[str, float | None] | None:
    """Returns milliseconds. A figure is None if it rests on too few people, or on one who got no decision."""
    if seconds is None:
        return None
    median, high = (1000 * float(each) for each in np.quantile(seconds, [0.5, 0.95], method="inverted_cdf"))
    enough = len(seconds) >= _FEWEST_FOR_A_PERCENTILE
    return {"median": median if median < np.inf else None, "p95": high if high < np.inf and enough else None}


def _time(milliseconds: float | None) -> str:
    if milliseconds is None:
        return "not measured"
    return f"{milliseconds:,.0f} ms" if milliseconds < 1000 else f"{milliseconds / 1000:,.1f} s"


def _each_day(plan: _Plan) -> str:
    site = plan.run.site
    return (
        f"Going by the data, {plan.daily['turned_away']} of {plan.passages:,.0f} passages a day would fail at the "
        f"first try, and {plan.daily['strangers_let_in']} of {site.strangers:g} tries a day by strangers would succeed."
    )


def _headline(plan: _Plan) -> str:
    run, capacity = plan.run, f"{3_600 * plan.run.machine.capacity:,.0f} queries an hour"
    if plan.saturated(1) or plan.unanswered:
        rush = f"This machine would be saturated in the rush hour: at these doors it answers at most {capacity}."
    else:
        median, high = (plan.measured or {}).values()
        rush = f"In the rush hour half of the people had a decision within {_time(median)}"
        rush += f", and 95% within {_time(high)}." if high else "."
        twice = plan.predicted[2][0]
        later = f"95% would have one within {_time(twice['p95'])}" if twice else "there would be long queues"
        rush += f" At twice the rate {'this machine would be saturated' if plan.saturated(2) else later}."
        if not plan.predicted[1][1]:
            rush += f" But the doors are too few, if each person takes {run.site.door_seconds:g} s to pass."
    return f"{rush} {_each_day(plan)} Nothing checks liveness, so a good photo of an enrolled person also gets in."


def _warnings(plan: _Plan) -> list[str]:
    site, found, defaults = plan.run.site, [], ServerSettings(listen="127.0.0.1:0")
    if (others := plan.run.costs.cores_of_other_programs) > _BUSY_CORES:
        found.append(f"Other programs used {others:.1f} cores meanwhile, so the times are too long. Run it again.")
    if plan.unanswered:
        found.append(f"{plan.unanswered:,} of {len(plan.run.waits):,} people got no decision.")
    failures = (plan.daily["turned_away"].expected + site.strangers) / site.doors
    if failures > defaults.daily_failures_per_credential:
        found.append(
            f"Each door would have about {failures:,.0f} non-matches a day. By default it is refused after "
            f"{defaults.daily_failures_per_credential} that no later match forgives; see `larger_budgets`."
        )
    setting = {"verify": "attempts_per_credential", "search": "searches_per_credential", "group": "attempts_per_group"}
    if site.arrivals / site.doors > (most := getattr(defaults, setting[site.query])):
        found.append(f"By default a door is refused after {most:,} queries an hour; raise `{setting[site.query]}`.")
    return found


def _waiting(plan: _Plan) -> Section:
    run, site = plan.run, plan.run.site
    basis = f"{MEASURED} on {len(run.waits):,} people in {site.seconds:g} s"
    rows = [[f"{site.arrivals:,}", basis, *map(_time, (plan.measured or {}).values()), "–", "–"]]
    for multiple, predictions in plan.predicted.items():
        why = "machine saturated" if plan.saturated(multiple) else "too few doors"
        cells = (cell for each in predictions for cell in (map(_time, each.values()) if each else (why, "–")))
        rows.append([f"{multiple * site.arrivals:,}", EXTRAPOLATED, *cells])
    passing = f"with {site.door_seconds:g} s to pass"
    columns = ["Arrivals an hour", "Basis", "Median", "95% within", f"Median {passing}", f"95% {passing}"]
    return Section(
        "Waiting",
        "A wait runs from the moment at which a person is at a door with a sample to the decision. In the real run "
        "the next person could start at once. The last two columns add the queue that forms while people walk through. "
        "Extrapolated rows come from a model of the queues, with the times that queries took alone and side by side. "
        f"This machine answers {3_600 * run.machine.capacity:,.0f} queries an hour at the most, and above "
        f"{SATURATED:.0%} of that it counts as saturated.",
        [Table("Waiting", columns, rows, 2)],
    )


def _errors(plan: _Plan) -> Section:
    site, errors = plan.run.site, plan.run.errors
    rows = [[each.what, formatting.counted(each.counted), str(each)] for each in plan.daily.values()]
    scaled = (
        f" A stranger in the data met {site.headcount / errors.scale:,.0f} templates, and the rate was scaled up to "
        f"{site.headcount:,}."
    )
    return Section(
        "Errors",
        f"The threshold of {errors.threshold:.3f} was set on other people, to let in "
        f"{formatting.percent(errors.target)} of strangers' tries. The rates were computed in the clear from the "
        "collection's own codes, with one template for each person. They hold for samples like those in the data, and "
        f"for strangers who make no effort to look like anyone.{scaled * (errors.scale > 1)} 'At most' is the top of a "
        "95% interval.",
        [Table("Errors", ["What", f"In the data, {MEASURED}", f"Each day, {EXTRAPOLATED}"], rows, 3)],
    )


def _machine(plan: _Plan) -> Section:
    costs, rate, size = plan.run.costs, plan.run.site.rate, formatting.size
    columns = (costs.cpu_seconds_a_query, costs.memory_bytes, costs.disk_bytes, costs.log_bytes_a_query)
    figures = {name: [each[role] for each in columns] for role, name in _PROCESSES.items()}
    figures["Together"] = [sum(each.values()) for each in columns]
    rows = [
        [name, _time(1000 * cpu), size(memory), size(disk), _about(cpu * rate), size(365 * plan.queries * logs)]
        for name, (cpu, memory, disk, logs) in figures.items()
    ]
    later = [f"{each}, {EXTRAPOLATED}" for each in ("Cores in the rush hour", "Logs a year")]
    return Section(
        "Cores, memory and disk",
        f"All three processes and the doors ran on this machine, which has {costs.cores} cores. CPU, memory and disk "
        "were measured, with everyone enrolled in bulk. The audit logs grow until you delete them.",
        [Table("Cores, memory and disk", ["Process", "CPU a query", "Memory", "Disk", *later], rows)],
    )


def _traffic(plan: _Plan) -> Section:
    costs, rate = plan.run.costs, plan.run.site.rate
    links = {"Doors to gateway": costs.device_bytes_a_query, "Gateway to services": costs.services_bytes_a_query}
    rows = [
        [link, formatting.size(size), f"{_about(8 * size * rate / 1e6)} Mbit/s", formatting.size(size * plan.queries)]
        for link, size in links.items()
    ]
    columns = ["Link", f"A query, {MEASURED}", f"In the rush hour, {EXTRAPOLATED}", f"A day, {EXTRAPOLATED}"]
    return Section(
        "Traffic",
        "Both directions are added up. A door that sends photos needs their size as well.",
        [Table("Traffic", columns, rows)],
    )


def _figures(plan: _Plan) -> dict[str, object]:
    run, costs = plan.run, plan.run.costs
    return {
        "data": run.data.describe(),
        "seed": run.seed,
        "site": asdict(run.site),
        "threshold": run.errors.threshold,
        "target": run.errors.target,
        MEASURED: {
            "arrivals": len(run.waits),
            "unanswered": plan.unanswered,
            "wait_ms": plan.measured,
            "most_queries_an_hour": 3_600 * run.machine.capacity,
            **asdict(costs),
            **{key: formatting.rate_json(each.counted) for key, each in plan.daily.items()},
        },
        EXTRAPOLATED: {
            "waits": [
                {
                    "arrivals": multiple * run.site.arrivals,
                    "saturated": plan.saturated(multiple),
                    "wait_ms": alone,
                    "wait_with_passing_ms": passing,
                }
                for multiple, (alone, passing) in plan.predicted.items()
            ],
            "cores": {role: cpu * run.site.rate for role, cpu in costs.cpu_seconds_a_query.items()},
            "log_bytes_a_day": plan.queries * sum(costs.log_bytes_a_query.values()),
            "traffic_bytes_a_day": plan.queries * (costs.device_bytes_a_query + costs.services_bytes_a_query),
            **{f"{key}_a_day": {"value": each.expected, "upper": each.upper} for key, each in plan.daily.items()},
        },
    }
