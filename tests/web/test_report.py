import html
import re

import pytest

from groundswell.errors import UserError
from groundswell.subjects import SUBJECTS
from pipeline.web.report import write_report


def test_demo_writes_self_contained_report(demo_home, db):
    report = (demo_home.path / "report.html").read_text(encoding="utf-8")
    assert "Simulated data" in report
    assert all(f">{name.capitalize()}</h2>" in report for name in SUBJECTS)
    assert (
        db.execute("SELECT arg_max(artist, (date, popularity_index)) FROM artist_popularity").fetchall()[0][0] in report
    )
    assert "<script" not in report
    sources = re.findall(r'(?:src|href)="([^"]{0,22})', report)
    assert set(sources) == {"data:,", "data:image/png;base64,"}
    assert len(sources) > 5
    assert len(report) < 2_000_000


def test_the_report_names_no_person(demo_home, db):
    report = re.sub(r'src="[^"]+"', "", (demo_home.path / "report.html").read_text(encoding="utf-8"))
    people = db.execute("SELECT listener FROM listener_names UNION SELECT member FROM members").fetchall()
    assert not {name for (name,) in people} & set(re.findall(r"[\w.]*\w", report))


def test_report_escapes_special_characters(special_home, special_prefix, tmp_path):
    report = write_report(special_home, tmp_path / "week.html").read_text(encoding="utf-8")
    assert "<img src=x" not in report
    assert special_prefix in html.unescape(report)


def test_an_empty_home_gets_a_report_of_what_to_import(project):
    project.home.path.mkdir()
    process = project.run_cli("report")
    assert process.stdout.strip() == str(project.home.path / "report.html")
    assert "groundswell import charts FILE" in (project.home.path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("name", ["listens.csv", "missing/report.html"])
def test_invalid_report_path_is_rejected(project, tmp_path, name):
    with pytest.raises(UserError, match=r"ends in \.html, in a directory that exists"):
        write_report(project.home, tmp_path / name)
