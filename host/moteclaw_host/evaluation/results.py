"""The result of a case, and the file that lets a run resume."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from moteclaw import Fault
from moteclaw_host.common.json_records import Key, decode_record, encode_record
from moteclaw_host.common.storage import write_atomic
from moteclaw_host.evaluation.case import Case

_VERSION = 1


@dataclass
class Result:
    id: Annotated[str, Key("id")]
    category: Annotated[str, Key("category")]
    digest: Annotated[str, Key("digest")]
    failures: Annotated[list[str], Key("failures")] = field(default_factory=list)
    # Each entry has "kind" and "text".
    transcript: Annotated[list[dict[str, str]], Key("transcript")] = field(default_factory=list)
    tokens_in: Annotated[int, Key("tokens_in")] = 0
    tokens_out: Annotated[int, Key("tokens_out")] = 0
    model_calls: Annotated[int, Key("model_calls")] = 0
    elapsed_s: Annotated[float, Key("elapsed_s")] = 0

    @property
    def passed(self) -> bool:
        return not self.failures


class ResultStore:
    """The results of one `fingerprint`, which identifies the model, settings and firmware."""

    def __init__(self, path: Path, fingerprint: str, discard_other: bool = False) -> None:
        """With `discard_other`, a file of another fingerprint is replaced instead of refused."""
        self.path, self._fingerprint = path, fingerprint
        self.first_request_tokens: int | None = None
        self._results: dict[str, Result] = {}
        try:
            document = json.loads(path.read_text("utf-8"))
            if (document["version"], document["fingerprint"]) == (_VERSION, fingerprint):
                self.first_request_tokens = document["first_request_tokens"]
                self._results = {it["id"]: decode_record(Result, it) for it in document["results"]}
            elif not discard_other:
                raise Fault(
                    f"{path} has the results of another model, settings or moteclaw build. "
                    "Choose another --output, or replace them with --restart."
                )
        except FileNotFoundError:
            pass
        except OSError as error:
            raise Fault(f"Cannot read {path}: {error.strerror}.") from None
        except ValueError, LookupError, TypeError:
            raise Fault(f"{path} is not a results file. Remove it, or change --output.") from None

    def get_result(self, case: Case) -> Result | None:
        """The saved result, unless the case has changed since."""
        result = self._results.get(case.id)
        return result if result and result.digest == case.digest else None

    def add_result(self, result: Result) -> None:
        self._results[result.id] = result
        self.save_file()

    def remove_results(self, cases: list[Case]) -> None:
        for case in cases:
            self._results.pop(case.id, None)

    def save_file(self) -> None:
        document = {
            "version": _VERSION,
            "fingerprint": self._fingerprint,
            "first_request_tokens": self.first_request_tokens,
            "results": [encode_record(result) for result in self._results.values()],
        }
        data = json.dumps(document, indent=1, ensure_ascii=False).encode()
        write_atomic(self.path, data, mode=0o666)
