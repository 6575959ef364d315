"""Summarises results by category and by group."""

from dataclasses import asdict

from rich.table import Table

from moteclaw_host.evaluation.case import CATEGORIES, GROUPS, Json
from moteclaw_host.evaluation.results import Result


def build_report(model: str, results: list[Result], first_request_tokens: int | None) -> Json:
    """`results` must not be empty. Tokens and calls are totals."""

    def summarise_subsets(subsets: dict[str, tuple[str, ...]]) -> Json:
        return {
            name: _summarise_results(subset)
            for name, categories in subsets.items()
            if (subset := [result for result in results if result.category in categories])
        }

    return {
        "model": model,
        "first_request_tokens": first_request_tokens or None,
        "total": _summarise_results(results),
        "groups": summarise_subsets(dict(GROUPS)),
        "categories": summarise_subsets({category: (category,) for category in CATEGORIES}),
        "results": [asdict(result) | {"passed": result.passed} for result in results],
    }


def build_table(report: Json) -> Table:
    table = Table(title=report["model"], caption="Tokens and calls are means per case.")
    table.add_column("Category")
    for heading in ("Passed", "Accuracy", "Tokens in", "Tokens out", "Calls"):
        table.add_column(heading, justify="right")
    for section in (report["categories"], report["groups"], {"total": report["total"]}):
        for name, summary in section.items():
            case_count = summary["cases"]
            table.add_row(
                name,
                f"{summary['passed']}/{case_count}",
                f"{summary['accuracy']:.0%}",
                f"{summary['tokens_in'] / case_count:.0f}",
                f"{summary['tokens_out'] / case_count:.0f}",
                f"{summary['model_calls'] / case_count:.1f}",
            )
        table.add_section()
    return table


def format_details(result: Result) -> str:
    """The transcript and the failure reasons, indented."""
    entries = [(event["kind"], event["text"]) for event in result.transcript]
    entries += [("FAILURE", failure) for failure in result.failures]
    return "\n".join(
        f"  {kind:>8}  " + text.replace("\n", "\n" + " " * 12) for kind, text in entries
    )


def _summarise_results(results: list[Result]) -> Json:
    passed_count = sum(result.passed for result in results)
    return {
        "cases": len(results),
        "passed": passed_count,
        "accuracy": round(passed_count / len(results), 4),
        "tokens_in": sum(result.tokens_in for result in results),
        "tokens_out": sum(result.tokens_out for result in results),
        "model_calls": sum(result.model_calls for result in results),
    }
