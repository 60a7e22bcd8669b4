import pytest

from experiments import tables
from experiments.studies import DATA, STUDIES


@pytest.mark.parametrize("page", tables.PAGES, ids=lambda page: page.name)
@pytest.mark.slow
def test_the_tables_show_the_kept_figures(page):
    text = page.read_text(encoding="utf-8")
    assert "<!-- end -->" in text
    assert tables.refreshed(text) == text, "run python -m experiments.tables"


@pytest.mark.parametrize("data", DATA, ids=lambda data: data.name)
def test_every_kept_run_belongs_to_a_table(data):
    """It fails when a change to a config leaves figures that its rows no longer describe."""
    wanted = {
        job.without_locations().name
        for study in STUDIES.values()
        for table in study(data)
        for job in data.jobs_of(table)
    }
    kept = {path.stem for path in data.ledger.folder.iterdir()}
    assert kept and kept <= wanted
