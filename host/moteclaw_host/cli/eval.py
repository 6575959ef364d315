"""`moteclaw eval`."""

import contextlib
import json
import signal
import sys
from pathlib import Path

import click
from rich.console import Console

from moteclaw import Fault
from moteclaw_host.cli import options, simulator_options
from moteclaw_host.common import paths
from moteclaw_host.evaluation import loader, report
from moteclaw_host.evaluation.case import CATEGORIES, Case
from moteclaw_host.evaluation.results import Result, ResultStore
from moteclaw_host.evaluation.runner import ProviderError, Runner

_RESUME_HINT = "Finished cases are saved; run the same command to resume."


@click.command("eval")
@click.option(
    "--split",
    type=click.Choice([*loader.SPLITS, "all"]),
    help="Which built-in cases to run. The default is all.",
)
@click.option(
    "--cases",
    "case_files",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Run the cases in this TOML file instead; repeatable.",
)
@click.option(
    "--category",
    "categories",
    multiple=True,
    type=click.Choice(CATEGORIES),
    help="Run only this category; repeatable.",
)
@click.option("--case", "case_ids", multiple=True, metavar="ID", help="Run only this; repeatable.")
@click.option(
    "--jobs",
    "job_count",
    type=click.IntRange(1, 64),
    default=1,
    metavar="N",
    help="Cases to run in parallel.",
)
@options.local_model_option
@click.option("--yes", is_flag=True, help="Agree to a download.")
@click.option(
    "--output",
    "output_path",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Save the results here, and resume from them. The default is in the cache directory.",
)
@click.option("--restart", is_flag=True, help="Discard the saved results of the selected cases.")
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
@click.option("--verbose", is_flag=True, help="Print the transcript of each failed case.")
def evaluate_model(
    split: str | None,
    case_files: tuple[Path, ...],
    categories: tuple[str, ...],
    case_ids: tuple[str, ...],
    job_count: int,
    local: str | None,
    yes: bool,
    output_path: Path | None,
    restart: bool,
    as_json: bool,
    verbose: bool,
) -> None:
    """Score the configured model by what it makes a virtual board do."""
    simulator_options.require_supported_platform()
    if split and case_files:
        raise click.UsageError("--split and --cases both select the cases. Use one of them.")
    cases = _filter_cases(_load_cases(split, case_files), categories, case_ids)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    model_file = simulator_options.find_local_model(local, yes)
    with simulator_options.open_model_settings(model_file) as values:
        runner = Runner(values)
        fingerprint = runner.compute_fingerprint(model_file)
        output_path = (
            output_path or paths.get_cache_directory() / "evaluation" / f"{fingerprint}.json"
        )
        store = ResultStore(output_path, fingerprint, discard_other=restart)
        if restart:
            store.remove_results(cases)
        store.save_file()
        click.echo(f"Evaluating {values['model']}. Results: {output_path}", err=True)
        try:
            results = _collect_results(runner, store, cases, job_count, verbose)
        except ProviderError as error:
            raise Fault(f"The model is unavailable: {error}\n{_RESUME_HINT}") from None
        except KeyboardInterrupt:
            click.echo(f"\nInterrupted. {_RESUME_HINT}", err=True)
            sys.exit(130)
    summary = report.build_report(values["model"], results, store.first_request_tokens)
    if as_json:
        click.echo(json.dumps(summary, ensure_ascii=False))
        return
    Console(markup=False).print(report.build_table(summary))
    if store.first_request_tokens:
        click.echo(f"First request on a bare board: {store.first_request_tokens} prompt tokens.")


def _load_cases(split: str | None, case_files: tuple[Path, ...]) -> list[Case]:
    if case_files:
        return loader.load_files(case_files)
    splits = [split] if split and split != "all" else loader.SPLITS
    return [case for name in splits for case in loader.load_split(name)]


def _filter_cases(
    cases: list[Case], categories: tuple[str, ...], case_ids: tuple[str, ...]
) -> list[Case]:
    if unknown_ids := set(case_ids) - {case.id for case in cases}:
        raise click.UsageError(f"The selected cases have no id {', '.join(sorted(unknown_ids))}.")
    cases = [case for case in cases if not case_ids or case.id in case_ids]
    cases = [case for case in cases if not categories or case.category in categories]
    if not cases:
        raise click.UsageError(f"No selected case has the category {' or '.join(categories)}.")
    return cases


def _collect_results(
    runner: Runner, store: ResultStore, cases: list[Case], job_count: int, verbose: bool
) -> list[Result]:
    results: dict[str, Result] = {}

    def add_result(result: Result, note: str) -> None:
        results[result.id] = result
        outcome = "pass" if result.passed else "FAIL"
        click.echo(f"[{len(results)}/{len(cases)}] {outcome} {result.id} ({note})", err=True)
        if verbose and not result.passed:
            click.echo(report.format_details(result), err=True)

    for case in cases:
        if saved_result := store.get_result(case):
            add_result(saved_result, "saved")
    pending_cases = [case for case in cases if case.id not in results]
    # The probe shares its prompt prefix with the cases on a bare board, which run first.
    if store.first_request_tokens is None and any(not case.records for case in pending_cases):
        store.first_request_tokens = runner.probe_model()
    with contextlib.closing(runner.run_cases(pending_cases, job_count)) as new_results:
        for result in new_results:
            store.add_result(result)
            add_result(result, f"{result.model_calls} calls, {result.elapsed_s:.0f} s")
    return [results[case.id] for case in cases]
