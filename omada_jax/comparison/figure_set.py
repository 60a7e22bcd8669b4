"""`omada compare --figures`: the comparisons that the sources' figures need, and the figures."""

import dataclasses
import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from etils import epath

from omada_jax.comparison.entries import jobs_for
from omada_jax.comparison.ledger import Ledger
from omada_jax.comparison.published import HEADLINE
from omada_jax.comparison.published_figures import (
    DATA_SETS,
    FIGURES,
    NETWORKS,
    OF_A_RUN,
    SETUPS,
    SUBTITLES,
    Panel,
    Series,
)
from omada_jax.comparison.runner import Runner
from omada_jax.comparison.study import Study, write_charts
from omada_jax.config.choices import parse_choices
from omada_jax.config.loading import load_config, split_spec
from omada_jax.errors import UserError, unknown_choice
from omada_jax.methods import BASELINE
from omada_jax.reports.comparison import comparison_tables as tables
from omada_jax.reports.comparison.charts import NO_OOD, Chart, Row, Rows, chart
from omada_jax.reports.page import render_template
from omada_jax.reports.terminal import as_text
from omada_jax.storage import artefacts, files, outputs

_logger = logging.getLogger(__name__)
_CORRUPTED = {"tfds:cifar10": "tfds:cifar10_corrupted"}
# The name of data that takes the place of all the sources' data sets.
_STAND_IN = ""


class _Data(NamedTuple):
    """A config, with the overrides that point it at one data set."""

    spec: str
    overrides: Mapping[str, Any]


class _Place(NamedTuple):
    """Names one comparison."""

    data: str
    network: str
    setup: str

    @property
    def folder(self) -> str:
        return re.sub(r"[^\w.-]+", "_", "-".join(filter(None, self)))


@dataclasses.dataclass(frozen=True)
class _Picture:
    """A panel as it will be drawn here, on these networks."""

    figure: str
    panel: Panel
    networks: Sequence[str]
    why_not: str = ""

    @property
    def name(self) -> str:
        source = "camixup" if self.figure.startswith("S") else "omada"
        return "-".join(filter(None, (source, self.figure, self.panel.data, self.panel.kind)))

    def series(self) -> Iterator[tuple[str, str, _Place, Series]]:
        """Each with its group, its label and its comparison."""
        for network in () if self.why_not else self.networks:
            for group, own in FIGURES[self.figure].series.items():
                title = f"{network}\n{group}" if group and len(self.networks) > 1 else group
                for label, series in own.items():
                    place = _Place(self.panel.data, network, series.setup)
                    yield title or network, label, place, series


class FigureSet:
    """`figures`, `networks` and `data_sets` are the flags' texts: empty for the sources' own."""

    def __init__(
        self,
        figures: str,
        networks: str,
        data_sets: str,
        spec: str,
        overrides: Mapping[str, Any],
        seeds: int,
        workdir: epath.Path,
        ledger: Ledger | None = None,
    ):
        self.output = workdir / "figures"
        self._scale = {"--config": spec, "--datasets": data_sets, "--networks": networks}
        self._scale |= {f"--config.{key}": value for key, value in overrides.items()}
        overrides = dict(overrides)
        chosen = _networks(networks, spec, overrides.pop("model.net", ""))
        given = {pair.partition("=")[0].strip() for pair in split_spec(spec)[1].split(",")}
        if given - {"", "net", "tune_blocks"} or overrides.keys() & {"method", "ensemble.kind"}:
            raise UserError(
                "--figures chooses the methods, the recipes and the kinds of ensemble. Give "
                "--config without them."
            )
        self._data = _data(data_sets, spec, overrides)
        self._pictures = [
            picture for name in _figures(figures) for picture in self._plan(name, chosen)
        ]
        reasons = {f"{each.name}: {each.why_not}" for each in self._pictures if each.why_not}
        if all(picture.why_not for picture in self._pictures):
            raise UserError("\n".join(["There is nothing to draw.", *sorted(reasons)]))
        for reason in sorted(reasons):
            _logger.warning("%s", reason)
        # One runner for all, so that each data set is read once.
        runner = Runner(workdir / "runs", ledger)
        self._studies = {
            place: Study(
                self._rows(place, seeds),
                workdir / "runs",
                workdir / place.folder,
                {},
                ledger,
                runner,
            )
            for place in dict.fromkeys(p for each in self._pictures for _, _, p, _ in each.series())
        }

    @property
    def studies(self) -> list[Study]:
        return list(self._studies.values())

    def is_drawn(self) -> bool:
        """From the comparisons' files as they are."""
        try:
            stored = files.read_json(self.output / "index.json")
            names = [name for own in stored["figures"].values() for name in own]
            return stored["digest"] == self._digest(self._comparisons()) and all(
                (self.output / name).exists() for name in ("index.html", *names)
            )
        except files.UNREADABLE:
            return False

    def draw(self) -> str:
        """After every study has written its outputs. Returns a summary for the terminal."""
        comparisons, summary = self._comparisons(), []
        sections: dict[str, dict[str, Any]] = {}
        for picture in self._pictures:
            rows: dict[str, dict[str, Row]] = {}
            for group, label, place, series in picture.series():
                row = Row(comparisons[place], series.row, series.variant)
                rows.setdefault(group, {})[label] = row
            empty = {"figure": FIGURES[picture.figure], "charts": [], "table": None}
            section = sections.setdefault(picture.figure, empty)
            section["charts"].append(drawn := self._chart(picture, rows))
            summary += [f"{drawn.name}: {drawn.note}"] * bool(drawn.note)
            if picture.figure == "headline" and rows:
                section["table"] = table = _headline(rows)
                summary.insert(0, f"{as_text(table)}\n")
                outputs.write_table(self.output / "headline.md", tables.as_markdown(table).encode())
                outputs.write_table(self.output / "headline.tex", tables.as_latex(table).encode())
        charts = [each for section in sections.values() for each in section["charts"]]
        write_charts(self.output, charts)
        page = render_template(
            "figures.html",
            sections=sections,
            scale={flag: value for flag, value in self._scale.items() if value != ""},
            comparisons={place.folder: found for place, found in comparisons.items()},
        )
        files.write_bytes(self.output / "index.html", page.encode())
        listed = {
            name: [f"{each.name}.{suffix}" for each in section["charts"] for suffix in each.files]
            for name, section in sections.items()
        }
        index = {"figures": listed, "digest": self._digest(comparisons)}
        files.write_json(self.output / "index.json", index)
        count = f"{sum(bool(each.files) for each in charts)} of {len(charts)} pictures drawn"
        return "\n".join([*summary, f"Figures, {count}: {self.output / 'index.html'}"])

    def _plan(self, name: str, chosen: Sequence[str]) -> list[_Picture]:
        figure = FIGURES[name]
        # A network that neither source has takes the place of theirs.
        networks = [net for net in chosen if net in figure.networks or net not in NETWORKS]
        if not figure.networks:
            networks = ["wrn"] if "wrn" in chosen else list(chosen[:1])
        panels = [panel for panel in figure.panels if panel.data in self._data]
        if _STAND_IN in self._data:
            panels = list(dict.fromkeys(Panel(_STAND_IN, each.kind) for each in figure.panels))
        if not networks or not panels:
            needs = figure.networks if panels else dict.fromkeys(p.data for p in figure.panels)
            flag = "--networks" if panels else "--datasets"
            why = f"It is left out, because {flag} does not name {' or '.join(needs)}."
            return [_Picture(name, Panel("", ""), (), why)]
        return [_Picture(name, panel, networks, self._obstacle(panel)) for panel in panels]

    def _obstacle(self, panel: Panel) -> str:
        if (
            panel.kind.startswith("ood_")
            and not load_config(*self._data[panel.data]).data.ood_source
        ):
            return f"It is left out, because {NO_OOD}."
        return ""

    def _rows(self, place: _Place, seeds: int) -> dict[str, Any]:
        wanted = [
            (picture.panel.kind, series.row)
            for picture in self._pictures
            for _, _, own, series in picture.series()
            if own == place
        ]
        kinds, (spec, overrides) = {kind for kind, _ in wanted}, self._data[place.data]
        # Only one figure needs the 75 corrupted sets, which take long to predict.
        settings = {key: value for key, value in overrides.items() if not key.startswith("shift.")}
        if "severity" in kinds:
            config = load_config(spec, overrides)
            source = config.shift.source or _CORRUPTED.get(config.data.source, "computed")
            settings = {**overrides, "shift.source": source}
        if kinds <= {*OF_A_RUN, "temperature"}:
            seeds = min(seeds, 1)
        name, choices = split_spec(spec)
        choices = f"{choices},net={place.network},{SETUPS[place.setup]}"
        rows = sorted(dict.fromkeys(row for _, row in wanted), key=lambda row: row != BASELINE)
        return jobs_for(f"{name}:{choices}", settings, rows, seeds)

    def _chart(self, picture: _Picture, rows: Rows) -> Chart:
        if picture.why_not:
            return Chart(picture.name, "", note=picture.why_not)
        first = next(row for own in rows.values() for row in own.values())
        data, kind = first.comparison["dataset"]["name"], picture.panel.kind
        if kind in OF_A_RUN:
            run = self.output.parent / "runs" / first.comparison["runs"][first.name][0]
            if not (path := run / "figures" / f"{kind}.png").exists():
                why = f"the run {run.name} is gone, or an earlier release made it"
                return Chart(picture.name, "", note=f"It is left out, because {why}.")
            return Chart(
                picture.name, f"{data}, from the run {run.name}.", {"png": path.read_bytes()}
            )
        drawn = chart(picture.name, kind, rows, data + SUBTITLES.get(picture.figure, ""))
        letter = f"({picture.panel.letter}) " * bool(picture.panel.letter)
        return dataclasses.replace(drawn, caption=f"{letter}{data}. {drawn.caption}")

    def _comparisons(self) -> dict[_Place, tables.Comparison]:
        return {
            place: files.read_json(study.output / "comparison.json")
            for place, study in self._studies.items()
        }

    def _digest(self, comparisons: Mapping[_Place, tables.Comparison]) -> str:
        runs = [job.name for study in self.studies for job in study.jobs]
        pictures = [repr(picture) for picture in self._pictures]
        return artefacts.digest({"pictures": pictures, "runs": runs, "of": [*comparisons.values()]})


def _headline(rows: Rows) -> tables.Table:
    bars = {
        network: {label: bar for label, row in own.items() if (bar := row.bar("ace"))}
        for network, own in rows.items()
    }
    errors = {network: {k: bar.mean for k, bar in own.items()} for network, own in bars.items()}
    table = tables.ratio_table(errors, "omada", HEADLINE)
    # An error near its noise floor makes a ratio that says little.
    floors = {network: f"{own['omada'].noise_floor or 0:.2f}" for network, own in bars.items()}
    floors[table[0][0]] = "its noise floor"
    return [[*row[:2], floors.get(row[0], ""), *row[2:]] for row in table]


def _listed(text: str) -> list[str]:
    return list(dict.fromkeys(filter(None, map(str.strip, text.split(",")))))


def _figures(text: str) -> list[str]:
    slides = [name for name in FIGURES if name.startswith("S")]
    known = {name: [name] for name in FIGURES}
    known |= {
        "all": [*FIGURES],
        "omada": [n for n in FIGURES if n not in slides],
        "camixup": slides,
    }
    by_lower, wanted = {name.lower(): own for name, own in known.items()}, set()
    for name in _listed(text) or [text]:
        if name.lower() not in by_lower:
            raise unknown_choice("figure", name, known)
        wanted.update(by_lower[name.lower()])
    return [name for name in FIGURES if name in wanted]


def _networks(text: str, spec: str, of_key: str) -> list[str]:
    """A network that is chosen as for any other comparison counts as `--networks`."""
    chosen = parse_choices(split_spec(spec)[1] + f",net={of_key}" * bool(of_key)).net
    if text and chosen:
        raise UserError(f"Give --networks or the network {chosen}, and not both.")
    names = [parse_choices(f"net={name}").net or "" for name in _listed(text or chosen or "")]
    return list(dict.fromkeys(names or NETWORKS))


def _data(text: str, spec: str, overrides: Mapping[str, Any]) -> dict[str, _Data]:
    if not text and (spec or "data.source" in overrides):
        return {_STAND_IN: _Data(spec or "cifar10", overrides)}
    found = {}
    for item in _listed(text) or DATA_SETS:
        name, _, source = (part.strip() for part in item.partition("="))
        if (name := name.lower().replace("-", "")) not in DATA_SETS:
            error = unknown_choice("data set", name, DATA_SETS)
            raise UserError(f"{error}\nFor other images, give --config.data.source in its place.")
        own: dict[str, Any] = {"data.source": source} if source else {}
        if spec:
            theirs = load_config(name, own)
            own = {"data.source": theirs.data.source}
            own |= {"data.ood_source": theirs.data.ood_source} if theirs.data.ood_source else {}
            own |= {} if theirs.augment.flip else {"augment.flip": False}
        found[name] = _Data(spec or name, {**own, **overrides})
    if len(found) > 1 and "data.source" in overrides:
        raise UserError(
            "--config.data.source would give every data set the same images. Give each its own, "
            "as in --datasets cifar10=FILE,cifar100=FILE."
        )
    return found
