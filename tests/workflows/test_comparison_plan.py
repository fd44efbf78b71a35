import pytest

from sim.core.errors import InputError
from sim.workflows.compare.plan import plan_comparison


@pytest.mark.parametrize(("name", "seeds"), [("demo", 3), ("paper", 5)])
def test_table_1_has_its_rows_and_weights(name, seeds):
    plan = plan_comparison(name, [], None, None)
    assert (len({row.folder for row in plan.rows}), len(plan.seeds), plan.baseline) == (17, seeds, "er")
    for row in plan.rows:
        if "ip_reg" in row.label:
            weight = row.config.params["ip_reg"]["lam"] * row.config.update.lr
            assert weight == pytest.approx(int(row.label.partition("@")[2]))


def test_a_row_takes_its_strategys_settings_then_its_tags_then_its_own(tmp_path):
    (tmp_path / "c.yaml").write_text("""
compare:
  settings:
    l2+er: {update.lr: 1, update.epochs: 1, params: {l2: {lam: 1}}}
    "@x": {update.epochs: 2, params.l2.lam: 2}
    er+l2@x: {params.l2.lam: 3}
""")
    plan = plan_comparison(tmp_path / "c.yaml", ["update.lr=9", "seed=7"], ["er+l2", " er+l2@x", "l2@x"], 2)
    found = [
        (row.config.update.lr, row.config.update.epochs, row.config.params["l2"]["lam"]) for row in plan.rows
    ]
    assert found == [(1, 1, 1), (1, 2, 3), (9, 2, 2)]
    assert (plan.seeds, plan.baseline) == ([7, 8], "er+l2")


@pytest.mark.parametrize(
    ("rows", "settings", "message"),
    [
        ("er+l2,l2+er", [], "are one row"),
        ("er@a,er@A", ["compare.settings.@a.update.lr=1", "compare.settings.@A.update.lr=2"], "only in case"),
        ("er,ip_reg", [], "In the row 'ip_reg'"),
        ("er@fast", [], "no entry for 'er@fast'"),
        ("er,mir@all", ["compare.settings.@all.params.er.successes=true"], "@all changes nothing"),
        (",", [], "Nothing to compare"),
        ("er", ["compare.baseline=l2"], "not one of the rows"),
        ("er", ["compare.settings.er.stream.size=3"], "share one model, stream and test"),
        ("er", ["compare.settings.err.update.lr=3"], "Unknown strategy 'err'"),
        ("er", ["compare.settings.er.update.lrr=3"], "Did you mean 'update.lr'"),
        ("er", ["strategy=l2"], "--strategies"),
    ],
)
def test_a_senseless_comparison_is_refused(rows, settings, message):
    with pytest.raises(InputError, match=message):
        plan_comparison("demo", settings, rows.split(","), None)
