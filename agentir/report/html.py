"""The report as one page that needs no other file."""

from typing import Any

import yaml

from agentir.report.chart import curve_chart, recall_chart
from agentir.report.tables import report_tables


def render_html(report: dict[str, Any]) -> str:
    import jinja2

    loader = jinja2.PackageLoader("agentir", "report")
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    return environment.get_template("report.html").render(
        report=report,
        chart=recall_chart(report),
        curve=curve_chart(report),
        tables=report_tables(report),
        config=yaml.safe_dump(report["config"], sort_keys=False, allow_unicode=True),
    )
