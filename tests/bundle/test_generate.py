"""`vllm-probe generate` as people run it, and the copy of its output that the repository holds."""

import errno
import re
from pathlib import Path

import pytest
import yaml

from tests.bundle.rules import test_exporter, test_pages, test_slow, test_warnings
from tests.rigs.exporter import run_command
from vllm_probe.bundle.files import alert_files, bundle_files
from vllm_probe.bundle.rules.groups import rule_files
from vllm_probe.bundle.rules.recorded import figure_rules
from vllm_probe.bundle.rules.scope import Scope
from vllm_probe.cli.generate import generate
from vllm_probe.config.load import parse_config
from vllm_probe.config.monitoring import Monitoring, PoolAlerts
from vllm_probe.errors import UsageError

ROOT = Path(__file__).parents[2]
DEFAULT = parse_config(b"")


def rules_of(config, kind):
    groups = [group for found in rule_files(Scope(config)).values() for group in found]
    return [rule for group in groups for rule in group["rules"] if kind in rule]


def files_in(directory, root):
    found = (path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(root).as_posix(): path.read_text() for path in found}


def test_the_committed_alerts_are_current():
    committed, generated = files_in(ROOT / "alerts", ROOT), alert_files(DEFAULT)
    stale = [path for path in committed | generated if committed.get(path) != generated.get(path)]
    assert not stale, "run `make generated`"


def test_another_process_writes_the_same_files_and_lists_them(tmp_path):
    run = run_command("generate", "--out", tmp_path / "new folder")
    written = files_in(tmp_path, tmp_path / "new folder")
    assert (run.returncode, run.stderr) == (0, "")
    assert written == bundle_files(DEFAULT)
    assert sorted(run.stdout.splitlines()) == sorted(str(tmp_path / "new folder" / name) for name in written)
    assert {name.split("/")[0] for name in written} == {"alerts", "dashboards", "grafana", "kubernetes"}


def test_the_prometheus_rule_holds_every_group_of_the_rule_files():
    files = {
        name: yaml.load(text, yaml.CSafeLoader) for name, text in alert_files(DEFAULT).items() if ".y" in name
    }
    groups = [group for name, data in files.items() if ".rules." in name for group in data["groups"]]
    assert files["alerts/kubernetes/prometheusrule.yaml"]["spec"] == {"groups": groups}


def test_a_full_disk_leaves_the_earlier_files_as_they_were(tmp_path, monkeypatch):
    (tmp_path / "alerts").mkdir()
    (tmp_path / "alerts/alerts.rules.yaml").write_text("earlier")
    write = Path.write_bytes

    def fill_up(path, data):
        if "alertmanager" in path.name:
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(path, data)

    monkeypatch.setattr(Path, "write_bytes", fill_up)
    with pytest.raises(UsageError, match=r"alertmanager\.yml: cannot be written: No space left"):
        generate(tmp_path)
    assert files_in(tmp_path, tmp_path) == {"alerts/alerts.rules.yaml": "earlier"}


def test_the_output_never_replaces_the_config(tmp_path):
    config = tmp_path / "alerts/alerts.rules.yaml"
    config.parent.mkdir()
    config.write_text("pools: [{name: voice}]")
    with pytest.raises(UsageError, match="would replace the config"):
        generate(tmp_path, config)
    assert config.read_text() == "pools: [{name: voice}]"


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("monitoring: {group_by: my-cluster}", "`my-cluster` is not a label name"),
        ("monitoring: {group_by: [pool]}", "the rules use the label `pool` themselves"),
        ("monitoring: {alert_labels: {severity: high}}", "the rules use the label `severity`"),
        ("monitoring: {alert_labels: {job: mine}}", "alerts already carry `job`"),
        ("monitoring: {group_by: team, alert_labels: {team: a}}", "alerts already carry `team`"),
        ("monitoring: {selector: {team: ''}}", "not empty"),
        ("monitoring: {scrape_interval: 5m}", "outside the limits of 100ms and 2m"),
        ("monitoring: {window: 20s}", "between 45s (three scrapes) and 10m"),
        ("monitoring: {grafana_url: 'https://me:secret@grafana'}", "with no user, query or fragment"),
        ("monitoring: {runbook_url: 'https://wiki/{{ x }}'}", "expected an address"),
        ("pools: [{name: a, alerts: {real_traffic: {first_token: 300ms}}}]", "no bucket edge there"),
    ],
)
def test_bad_settings_are_refused(text, complaint):
    with pytest.raises(UsageError, match=re.escape(complaint)) as refusal:
        parse_config(text.encode())
    assert "secret" not in str(refusal.value)


def test_slow_scrapes_lengthen_the_windows():
    (paging, *_) = rule_files(Scope(parse_config(b"monitoring: {scrape_interval: 1m}")))["alerts"]
    assert paging["interval"] == "45s"
    assert "[45m]" in paging["rules"][0]["expr"]


def test_every_alert_has_a_promtool_case():
    cases = (*test_pages.FIRING, *test_warnings.FIRING, *test_exporter.FIRING, *test_slow.FIRING)
    assert {f"VllmProbe{alert}" for _, alert, *_ in cases} == {
        rule["alert"] for rule in rules_of(DEFAULT, "alert")
    }


def test_every_alert_that_alertmanagers_config_names_exists():
    named = set(re.findall(r"VllmProbe\w+", alert_files(DEFAULT)["alerts/examples/alertmanager.yml"]))
    assert len(named) > 15
    assert named <= {rule["alert"] for rule in rules_of(DEFAULT, "alert")}


def test_every_alert_links_to_a_whole_section_of_the_runbook():
    _, *sections = re.split(r"^### ", (ROOT / "docs/runbook.md").read_text(), flags=re.MULTILINE)
    by_name = {section.partition("\n")[0]: section for section in sections if section.startswith("VllmProbe")}
    alerts = rules_of(DEFAULT, "alert")
    assert set(by_name) == {alert["alert"] for alert in alerts}
    for alert in alerts:
        assert alert["annotations"]["runbook_url"] == (
            "Set monitoring.runbook_url to get a link. "
            f"In vllm-probe's source, see docs/runbook.md#{alert['alert'].lower()}"
        )
        assert all(f"**{part}.**" in by_name[alert["alert"]] for part in ("Meaning", "Confirm", "Act"))


def test_the_manual_lists_every_alert_figure_and_setting():
    manual = (ROOT / "docs/alerts.md").read_text()
    for alert in rules_of(DEFAULT, "alert"):
        assert f"(runbook.md#{alert['alert'].lower()}) | {alert['labels']['severity']} |" in manual
    for setting in (*Monitoring.model_fields, *PoolAlerts.model_fields):
        assert re.search(rf"\| `(alerts\.)?{setting}[`.]", manual), setting
    parse_config(re.search(r"```yaml\n(.*?)```", manual, re.DOTALL)[1].encode())
    named = set(re.findall(r"`(\w+:\w+:\w+)`", manual + (ROOT / "docs/recorded-figures.md").read_text()))
    assert {rule["record"] for rules in figure_rules(Scope(DEFAULT)).values() for rule in rules} <= named
    assert named <= {rule["record"] for rule in rules_of(DEFAULT, "record")}
